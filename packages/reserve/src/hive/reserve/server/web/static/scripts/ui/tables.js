// Tables, whose rows become cards on a phone.
import { h } from "./dom.js";
import { UNKNOWN } from "../format.js";

/** `columns` has, under each heading, a function from a row to its cell. "" is for buttons. */
export function table(label, rows, columns, { numeric = [] } = {}) {
  const names = Object.keys(columns);
  const look = (name) => (name ? numeric.includes(name) && "numeric" : "buttons");
  const head = (name) => h("th", { scope: "col", class: look(name) }, name || unseen("Actions"));
  const cell = (row, name) =>
    h("td", { "data-label": name, class: look(name) }, h("div", columns[name](row) ?? UNKNOWN));
  return h(
    "table",
    { "aria-label": label },
    h("thead", h("tr", names.map(head))),
    h("tbody", rows.map((row) => h("tr", names.map((name) => cell(row, name))))),
  );
}

/** One of many alike, so screen readers are told what it is about. */
export function rowButton(label, subject, onclick) {
  const name = `${label} ${subject}`;
  return h("button.quiet", { "aria-label": name, "data-key": name, onclick }, label);
}

function unseen(text) {
  return h("span.unseen", text);
}
