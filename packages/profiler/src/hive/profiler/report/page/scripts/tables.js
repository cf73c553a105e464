// Sorting and filtering.

const byName = new Intl.Collator("en", { numeric: true }).compare;

function sortBy(heading) {
  const table = heading.closest("table");
  const isText = heading.classList.contains("text");
  const before = heading.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : isText;
  const compare = isText
    ? (a, b) => byName(a.textContent, b.textContent)
    : (a, b) => a.dataset.value - b.dataset.value;
  const cells = [...table.tBodies[0].rows].map((row) => row.cells[heading.cellIndex]);
  cells.sort((a, b) => (ascending ? compare(a, b) : compare(b, a)));
  table.tBodies[0].append(...cells.map((cell) => cell.parentElement));
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  table.parentElement.scrollTop = 0;
}

function filterBy(field) {
  const section = field.closest("section");
  const wanted = field.value.trim().toLowerCase();
  const rows = [...section.querySelector("tbody").rows];
  for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  section.querySelector(".nothing").hidden = rows.some((row) => !row.hidden);
}

export function watchTables() {
  for (const button of document.querySelectorAll(".sortable th button")) {
    button.addEventListener("click", () => sortBy(button.parentElement));
  }
  for (const field of document.querySelectorAll(".filter")) {
    field.addEventListener("input", () => filterBy(field));
  }
  for (const name of document.querySelectorAll(".name button")) name.title = name.textContent;
}
