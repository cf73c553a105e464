// Builds DOM elements. A string always becomes text, never markup.
import { isPlainObject } from "../values.js";

/** @import { Attributes, Child, ElementOf } from "../types.ts" */

/**
 * What follows the selector: optional attributes, and then the children.
 *
 * @typedef {[(Attributes | Child)?, ...Child[]]} Content
 */

/**
 * Build an HTML element, as in `h("a.button.primary", { href, onclick }, "Book")`.
 *
 * The attributes may be left out. An attribute or a child that is null, undefined or false is
 * skipped.
 *
 * @template {string} Selector
 * @param {Selector} selector The tag, followed by any CSS classes.
 * @param {Content} rest
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return /** @type {ElementOf<Selector>} */ (build(document.createElement(tag), classes, rest));
}

/**
 * Build an SVG element, in the same way as `h`.
 *
 * @param {string} selector
 * @param {Content} rest
 */
export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

/**
 * Replace an element's children, and return the element.
 *
 * @template {Element} T
 * @param {T} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...toNodes(children));
  return element;
}

/**
 * Replace an element's children, and move the focus to the new child with the same `data-key`.
 *
 * @param {Element} element
 * @param {...Child} children
 */
export function fillKeepingFocus(element, ...children) {
  const focused = document.activeElement;
  const key = focused instanceof HTMLElement && element.contains(focused) && focused.dataset.key;
  fill(element, children);
  const successor = key && element.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {string[]} classes
 * @param {Content} content
 */
function build(element, classes, [first, ...children]) {
  element.classList.add(...classes);
  if (!isPlainObject(first)) return fill(element, first, children);
  for (const [name, value] of Object.entries(first)) {
    if (!isAbsent(value)) setAttribute(element, name, value);
  }
  return fill(element, children);
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {string} name
 * @param {unknown} value
 */
function setAttribute(element, name, value) {
  if (name.startsWith("on")) {
    element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
  } else if (name === "class") {
    element.classList.add(String(value));
  } else if (name === "style" && isPlainObject(value)) {
    for (const key of Object.keys(value)) element.style.setProperty(key, String(value[key]));
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function toNodes(child) {
  if (Array.isArray(child)) return child.flatMap(toNodes);
  if (isAbsent(child)) return [];
  return [typeof child === "number" ? String(child) : child];
}

/**
 * @param {unknown} value
 * @returns {value is null | undefined | false}
 */
function isAbsent(value) {
  return value === null || value === undefined || value === false;
}
