// Shows and edits the weekly hours in which a grant applies.
import { zone } from "../time/clock.js";
import { h } from "../ui/dom.js";
import { checkboxGroup, field, fieldRow, input, zoneInput } from "../ui/forms.js";
import { button } from "../ui/components.js";
import { required } from "../values.js";

/** @import { WeeklyHours } from "../api-types.ts" */

const DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const OFFICE_HOURS = { days: [1, 2, 3, 4, 5], start: "09:00", end: "17:00", zone };

/**
 * Describe weekly hours, such as `Mon Tue 09:00–17:00 UTC`.
 *
 * @param {WeeklyHours} hours
 */
export function describeHours({ days, start, end, zone }) {
  /** @param {string} time */
  const clock = (time) => time.slice(0, 5);
  const names = days.length === 7 ? "Daily" : days.map((day) => DAYS[day - 1]).join(" ");
  return `${names} ${clock(start)}–${clock(end)} ${zone}`;
}

/**
 * Build the fields for a list of weekly hours, with a `read` function that returns the list.
 *
 * @param {WeeklyHours[]} hours
 */
export function hoursEditor(hours) {
  const rows = h("div.stack", hours.map(row));
  const add = button("Add weekly hours", () => rows.append(row(OFFICE_HOURS)));
  const hint = h(
    "small",
    "A grant with no hours applies at all times. An end before the start means the next day.",
  );
  return {
    field: [rows, h("div.field", h("div", add), hint)],
    read: () =>
      [...rows.querySelectorAll("fieldset")].filter((fieldset) => fieldset.parentElement === rows)
        .map(readRow),
  };
}

/** @param {WeeklyHours} hours */
function row({ days, start, end, zone }) {
  /** @type {(name: string, value: string) => HTMLInputElement} */
  const time = (name, value) =>
    input(name, { type: "time", value: value.slice(0, 5), required: true });
  /** @type {HTMLFieldSetElement} */
  const element = h(
    "fieldset.inset",
    checkboxGroup("Days", "days", DAYS.map((name, n) => [n + 1, name]), days),
    fieldRow(
      field("From", time("from", start)),
      field("To", time("to", end)),
      field("Zone", zoneInput("zone", zone)),
    ),
    h("div", button("Remove these hours", () => element.remove(), "small")),
  );
  return element;
}

/**
 * @param {HTMLFieldSetElement} element
 * @returns {WeeklyHours}
 */
function readRow(element) {
  const inputs = [...element.querySelectorAll("input")];
  /** @param {string} name */
  const valueOf = (name) => required(inputs.find((control) => control.name === name)).value;
  const days = inputs.filter((box) => box.name === "days" && box.checked).map((box) =>
    Number(box.value)
  );
  return { days, start: valueOf("from"), end: valueOf("to"), zone: valueOf("zone").trim() };
}
