// Builds tables. On a phone, their rows become cards.
import { h } from "./dom.js";
import { UNKNOWN } from "../format.js";

/** @import { Action, Child } from "../types.ts" */

/**
 * A function from a row to its cell, under each heading. The heading "" is for buttons.
 *
 * @template T
 * @typedef {Record<string, (row: T) => Child>} Columns
 */

/**
 * Build a table with one row for each item. A cell whose value is null shows a dash.
 *
 * @template T
 * @param {string} label
 * @param {T[]} rows
 * @param {Columns<T>} columns
 * @param {{ numeric?: string[] }} [options] The headings of the columns to align right.
 */
export function table(label, rows, columns, { numeric = [] } = {}) {
  const names = Object.keys(columns);
  /** @param {string} name */
  const classOf = (name) => (name ? numeric.includes(name) && "numeric" : "buttons");
  /** @param {string} name */
  const head = (name) =>
    h("th", { scope: "col", class: classOf(name) }, name || visuallyHidden("Actions"));
  /** @type {(row: T, name: string) => Child} */
  const cell = (row, name) =>
    h("td", { "data-label": name, class: classOf(name) }, h("div", columns[name](row) ?? UNKNOWN));
  return h(
    "table",
    { "aria-label": label },
    h("thead", h("tr", names.map(head))),
    h("tbody", rows.map((row) => h("tr", names.map((name) => cell(row, name))))),
  );
}

/**
 * Build a button for a table row. Its accessible name adds `subject`, to tell the rows apart.
 *
 * @param {string} label
 * @param {string} subject
 * @param {Action} onclick
 */
export function rowButton(label, subject, onclick) {
  const name = `${label} ${subject}`;
  return h("button.quiet", { "aria-label": name, "data-key": name, onclick }, label);
}

/** @param {string} text */
function visuallyHidden(text) {
  return h("span.visually-hidden", text);
}
