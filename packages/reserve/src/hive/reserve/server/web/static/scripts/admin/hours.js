// A grant's weekly hours.
import { zone } from "../time/clock.js";
import { h } from "../ui/dom.js";
import { choices, field, input, pair, zoneInput } from "../ui/forms.js";
import { button } from "../ui/components.js";

const DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const OFFICE_HOURS = { days: [1, 2, 3, 4, 5], start: "09:00", end: "17:00", zone };

export function describeHours({ days, start, end, zone }) {
  const clock = (time) => time.slice(0, 5);
  const names = days.length === 7 ? "Daily" : days.map((day) => DAYS[day - 1]).join(" ");
  return `${names} ${clock(start)}–${clock(end)} ${zone}`;
}

export function hoursEditor(hours) {
  const rows = h("div.stack", hours.map(row));
  const add = button("Add weekly hours", () => rows.append(row(OFFICE_HOURS)));
  const hint = h(
    "small",
    "With none, it holds around the clock. An end before the start is on the next day.",
  );
  return {
    field: [rows, h("div.field", h("div", add), hint)],
    read: () => [...rows.children].map(readRow),
  };
}

function row({ days, start, end, zone }) {
  const time = (name, value) =>
    input(name, { type: "time", value: value.slice(0, 5), required: true });
  const element = h(
    "fieldset.inset",
    choices("Days", "days", DAYS.map((name, n) => [n + 1, name]), days),
    pair(
      field("From", time("from", start)),
      field("To", time("to", end)),
      field("Zone", zoneInput("zone", zone)),
    ),
    h("div", button("Remove these hours", () => element.remove(), "small")),
  );
  return element;
}

function readRow(element) {
  const { from, to, zone } = element.elements;
  const days = [...element.querySelectorAll("[name=days]:checked")].map((box) => Number(box.value));
  return { days, start: from.value, end: to.value, zone: zone.value.trim() };
}
