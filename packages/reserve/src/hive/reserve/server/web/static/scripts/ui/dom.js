// Building elements. Strings always become text, never markup.

/**
 * `h("a.button.primary", { href, onclick }, "Book")`. The attributes may be left out, and a child
 * that is null, undefined or false is skipped.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/** Like `fill`, but whatever has the focus keeps it if its `data-key` is among the new. */
export function refill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, children);
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

function build(element, classes, rest) {
  element.classList.add(...classes);
  const hasAttributes = rest[0]?.constructor === Object;
  for (const [name, value] of Object.entries(hasAttributes ? rest.shift() : {})) {
    if (!isAbsent(value)) set(element, name, value);
  }
  return fill(element, rest);
}

function set(element, name, value) {
  if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
  else if (name === "class") element.classList.add(value);
  else if (name !== "style") element.setAttribute(name, value === true ? "" : value);
  else for (const [key, one] of Object.entries(value)) element.style.setProperty(key, one);
}

function present(children) {
  return children.flat(Infinity).filter((child) => !isAbsent(child));
}

function isAbsent(value) {
  return value === null || value === undefined || value === false;
}
