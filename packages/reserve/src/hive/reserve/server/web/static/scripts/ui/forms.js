// Builds forms and their fields, and reads what was typed into them.
import { fill, h } from "./dom.js";
import { errorNotice } from "./components.js";
import { required } from "../values.js";

/** @import { Action, Attributes, Child, Maybe } from "../types.ts" */

let hintCount = 0;

/**
 * Build an input that the browser does not autocomplete.
 *
 * @param {string} name
 * @param {Attributes} [attributes]
 */
export function input(name, attributes) {
  return h("input", { name, autocomplete: "off", ...attributes });
}

/**
 * Build an input for names and commands, which a phone must not capitalise or correct.
 *
 * @param {string} name
 * @param {Attributes} [attributes]
 */
export function exactInput(name, attributes) {
  return input(name, { autocapitalize: "none", spellcheck: "false", ...attributes });
}

/**
 * Build an input for a number, which is at least 1 unless the attributes say otherwise.
 *
 * @param {string} name
 * @param {Maybe<number>} value
 * @param {Attributes} [attributes]
 */
export function countInput(name, value, attributes) {
  return input(name, { type: "number", min: 1, value, ...attributes });
}

/**
 * Build a drop-down menu.
 *
 * @param {string} name
 * @param {[string | number, string][]} options The value and the label of each option.
 * @param {string | number} [chosen]
 * @param {Attributes} [attributes]
 */
export function select(name, options, chosen, attributes) {
  const elements = options.map(([value, label]) =>
    h("option", { value, selected: value === chosen }, label)
  );
  return h("select", { name, ...attributes }, elements);
}

/**
 * Wrap a control with its label, and with a hint below it.
 *
 * @param {string} label
 * @param {Element} control
 * @param {string | null} [hint]
 */
export function field(label, control, hint) {
  const id = hint && `hint-${++hintCount}`;
  if (id) control.setAttribute("aria-describedby", id);
  return h("div.field", h("label", h("span", label), control), hint && h("small", { id }, hint));
}

/**
 * Build a checkbox with its label.
 *
 * @param {string} name
 * @param {string} label
 * @param {boolean} [checked]
 * @param {string | number} [value]
 */
export function checkbox(name, label, checked, value) {
  return h("label.check", input(name, { type: "checkbox", checked, value }), h("span", label));
}

/**
 * Build a group of checkboxes that look like chips.
 *
 * @template {string | number} T
 * @param {Child} legend
 * @param {string} name
 * @param {[T, string][]} options The value and the label of each checkbox.
 * @param {T[]} chosen
 */
export function checkboxGroup(legend, name, options, chosen) {
  const boxes = options.map(([value, text]) => checkbox(name, text, chosen.includes(value), value));
  return h("fieldset.checkbox-group", h("legend", legend), boxes);
}

/**
 * Lay fields out side by side.
 *
 * @param {...Child} fields
 */
export function fieldRow(...fields) {
  return h("div.field-row", fields);
}

/**
 * Build the button that submits a form.
 *
 * @param {string} label
 * @param {string} [variant] A CSS class.
 */
export function submitButton(label, variant = "primary") {
  return h("button", { type: "submit", class: variant }, label);
}

/**
 * Build a form. If `onsubmit` fails, the form shows the error and keeps what was typed.
 *
 * @param {Child} content
 * @param {Child} actions
 * @param {(data: FormData) => unknown} onsubmit
 */
export function form(content, actions, onsubmit) {
  const outcome = h("div.feedback");
  const element = h("form", content, outcome, h("div.actions", actions));
  element.addEventListener("input", () => fill(outcome));
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    runInForm(element, () => onsubmit(new FormData(element)));
  });
  return element;
}

/**
 * Run an action unless the form is busy with another, and show any error in the form.
 *
 * @param {HTMLFormElement} element
 * @param {Action} work
 */
export async function runInForm(element, work) {
  if (element.ariaBusy) return;
  const outcome = required(element.querySelector(".feedback"));
  element.ariaBusy = "true";
  fill(outcome);
  try {
    await work();
  } catch (error) {
    fill(outcome, errorNotice(error)).scrollIntoView({ block: "nearest" });
    if (error instanceof TypeError) throw error;
  } finally {
    element.ariaBusy = null;
  }
}

/**
 * Return a field's text exactly as it was typed.
 *
 * @param {FormData} data
 * @param {string} name
 */
export function rawTextOf(data, name) {
  return String(data.get(name) ?? "");
}

/**
 * Return a field's text without surrounding spaces, or null if it is empty.
 *
 * @param {FormData} data
 * @param {string} name
 */
export function textOf(data, name) {
  return rawTextOf(data, name).trim() || null;
}

/**
 * Return a field's number, or null if it is empty.
 *
 * @param {FormData} data
 * @param {string} name
 */
export function numberOf(data, name) {
  const text = textOf(data, name);
  return text === null ? null : Number(text);
}

/**
 * Return the values of the ticked checkboxes that have this name.
 *
 * @param {FormData} data
 * @param {string} name
 */
export function checkedValuesOf(data, name) {
  return data.getAll(name).map(String);
}

/**
 * Return options for a menu or checkboxes, in which each name is its own label.
 *
 * @param {string[]} names
 * @returns {[string, string][]}
 */
export function optionsOf(names) {
  return names.map((name) => [name, name]);
}

/**
 * Build an input for the name of a time zone.
 *
 * @param {string} name
 * @param {string} value
 */
export function zoneInput(name, value) {
  return exactInput(name, { value, required: true, placeholder: "Europe/Berlin" });
}
