// Forms, and their fields.
import { fill, h } from "./dom.js";
import { problem } from "./components.js";

let hints = 0;

export function input(name, attributes) {
  return h("input", { name, autocomplete: "off", ...attributes });
}

/** For names and commands, which a phone must not correct. */
export function exactInput(name, attributes) {
  return input(name, { autocapitalize: "none", spellcheck: "false", ...attributes });
}

export function countInput(name, value, attributes) {
  return input(name, { type: "number", min: 1, value, ...attributes });
}

/** `options` is pairs of a value and a label. */
export function select(name, options, chosen, attributes) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", { name, ...attributes }, options.map(option));
}

export function field(label, control, hint) {
  const id = hint && `hint-${++hints}`;
  if (hint) control.setAttribute("aria-describedby", id);
  return h("div.field", h("label", h("span", label), control), hint && h("small", { id }, hint));
}

export function checkbox(name, label, checked, value) {
  return h("label.check", input(name, { type: "checkbox", checked, value }), h("span", label));
}

/** Checkboxes that look like chips. `options` is pairs of a value and a label. */
export function choices(legend, name, options, chosen) {
  const boxes = options.map(([value, text]) => checkbox(name, text, chosen.includes(value), value));
  return h("fieldset.choices", h("legend", legend), boxes);
}

export function pair(...fields) {
  return h("div.pair", fields);
}

export function submitButton(label, look = "primary") {
  return h("button", { type: "submit", class: look }, label);
}

/** What is typed stays if `onsubmit`, which is given the FormData, fails. */
export function form(content, actions, onsubmit) {
  const outcome = h("div.outcome");
  const element = h("form", content, outcome, h("div.actions", actions));
  element.addEventListener("input", () => fill(outcome));
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(element, () => onsubmit(new FormData(element)));
  });
  return element;
}

/** Run one piece of work at a time for this form, and show in it why that failed. */
export async function attempt(element, work) {
  if (element.ariaBusy) return;
  const outcome = element.querySelector(".outcome");
  element.ariaBusy = "true";
  fill(outcome);
  try {
    await work();
  } catch (error) {
    fill(outcome, problem(error)).scrollIntoView({ block: "nearest" });
    if (error instanceof TypeError) throw error;
  } finally {
    element.ariaBusy = null;
  }
}

/** What was typed, or null for nothing. */
export function textOf(data, name) {
  return data.get(name)?.trim() || null;
}

export function numberOf(data, name) {
  return textOf(data, name) && Number(data.get(name));
}

export function zoneInput(name, value) {
  return exactInput(name, { value, required: true, placeholder: "Europe/Berlin" });
}
