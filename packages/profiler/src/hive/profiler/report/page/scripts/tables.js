// Sorts and filters the report's tables.

import { findAll } from "./format.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @param {HTMLTableCellElement} heading */
function sortBy(heading) {
  const table = heading.closest("table");
  if (!table) return;
  const isText = heading.classList.contains("text");
  const previousOrder = heading.getAttribute("aria-sort");
  const ascending = previousOrder ? previousOrder === "descending" : isText;
  /** @type {(a: HTMLElement, b: HTMLElement) => number} */
  const compare = isText
    ? (a, b) => byName(a.textContent, b.textContent)
    : (a, b) => Number(a.dataset.value) - Number(b.dataset.value);
  const cells = [...table.tBodies[0].rows].map((row) => row.cells[heading.cellIndex]);
  cells.sort((a, b) => (ascending ? compare(a, b) : compare(b, a)));
  table.tBodies[0].append(...cells.flatMap((cell) => cell.parentElement ?? []));
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  if (table.parentElement) table.parentElement.scrollTop = 0;
}

/** @param {HTMLInputElement} field */
function filterBy(field) {
  const section = field.closest("section");
  if (!section) return;
  const query = field.value.trim().toLowerCase();
  const rows = [...section.querySelectorAll("tbody")[0].rows];
  for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(query);
  const [emptyNote] = findAll(".nothing", HTMLElement, section);
  emptyNote.hidden = rows.some((row) => !row.hidden);
}

/** Make the tables sortable and filterable, and give each op's name a tooltip. */
export function watchTables() {
  for (const heading of findAll(".sortable th", HTMLTableCellElement)) {
    heading.querySelector("button")?.addEventListener("click", () => sortBy(heading));
  }
  for (const field of findAll(".filter", HTMLInputElement)) {
    field.addEventListener("input", () => filterBy(field));
  }
  for (const name of findAll(".name button", HTMLElement)) name.title = name.textContent;
}
