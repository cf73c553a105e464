// Draws the days and hours above the grid, and their lines behind it.
import { HOUR, isRepeated, now } from "../time/clock.js";
import { formatClock, formatDate } from "../time/format.js";
import { h } from "../ui/dom.js";
import { momentsEvery } from "./period.js";

/** @import { Child, Interval } from "../types.ts" */
/** @import { Period } from "./period.js" */

/**
 * Build the labels of the days and hours.
 *
 * @param {Period} period
 * @param {(start: number) => void} onday Called when the user clicks a day.
 */
export function ruler(period, onday) {
  /** @param {Interval} day */
  const dayButton = (day) =>
    h(
      "button.day",
      {
        style: period.styleOf(day),
        class: day.start <= now() && now() < day.end && "today",
        disabled: period.view === "day",
        onclick: () => onday(day.start),
      },
      h("span", formatDate(day.start), clockChangeNote(day)),
    );
  /** @param {number} at */
  const hourLabel = (at) =>
    h(
      "span.hour",
      { style: left(period, at), title: isRepeated(at) && formatClock(at) },
      hourOf(at),
    );
  return [period.days.map(dayButton), hourMarks(period).map(hourLabel)];
}

/**
 * Build the weekend shading and the vertical lines behind the rows.
 *
 * @param {Period} period
 */
export function backdrop(period) {
  /** @param {Interval} day */
  const isWeekend = (day) => period.view === "week" && new Date(day.start).getDay() % 6 === 0;
  /** @type {(variant: string | null) => (at: number) => Child} */
  const line = (variant) => (at) => h("div.line", { class: variant, style: left(period, at) });
  return [
    period.days.filter(isWeekend).map((day) => h("div.weekend", { style: period.styleOf(day) })),
    hourMarks(period).map(line(null)),
    period.days.map((day) => day.start).map(line("midnight")),
  ];
}

/**
 * Build the shading of the past and the line at the current time.
 *
 * @param {Period} period
 */
export function nowMarker(period) {
  return [
    h("div.past", { style: period.styleOf({ start: 0, end: now() }) }),
    period.includes(now()) && h("div.now", { style: left(period, now()) }),
  ];
}

/** @param {Period} period */
function hourMarks(period) {
  const hours = period.days.flatMap((day) => momentsEvery(HOUR, day));
  return period.view === "day" ? hours : hours.filter((at) => new Date(at).getHours() % 6 === 0);
}

/** @param {number} moment */
function hourOf(moment) {
  const date = new Date(moment);
  return date.getMinutes() ? formatClock(moment) : `${date.getHours()}`.padStart(2, "0");
}

/** @param {Interval} day */
function clockChangeNote({ start, end }) {
  const hours = (end - start) / HOUR;
  return hours !== 24 && h("small", { title: "The clocks change on this day." }, ` ${hours} h`);
}

/**
 * @param {Period} period
 * @param {number} moment
 */
function left(period, moment) {
  return { left: `${period.fractionOf(moment) * 100}%` };
}
