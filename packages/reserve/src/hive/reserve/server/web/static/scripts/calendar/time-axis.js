// The days and hours above the grid, and their lines behind it.
import { HOUR, isRepeated, now } from "../time/clock.js";
import { formatClock, formatDate } from "../time/format.js";
import { h } from "../ui/dom.js";
import { every } from "./period.js";

export function ruler(period, onday) {
  const day = (one) =>
    h(
      "button.day",
      {
        style: period.place(one),
        class: one.start <= now() && now() < one.end && "today",
        disabled: period.view === "day",
        onclick: () => onday(one.start),
      },
      h("span", formatDate(one.start), lengthIfOdd(one)),
    );
  const hour = (at) =>
    h(
      "span.hour",
      { style: left(period, at), title: isRepeated(at) && formatClock(at) },
      hourOf(at),
    );
  return [period.days.map(day), marks(period).map(hour)];
}

export function backdrop(period) {
  const isWeekend = (day) => period.view === "week" && new Date(day.start).getDay() % 6 === 0;
  const line = (look) => (at) => h("div.line", { class: look, style: left(period, at) });
  return [
    period.days.filter(isWeekend).map((day) => h("div.weekend", { style: period.place(day) })),
    marks(period).map(line(null)),
    period.days.map((day) => day.start).map(line("midnight")),
  ];
}

export function present(period) {
  return [
    h("div.past", { style: period.place({ start: 0, end: now() }) }),
    period.includes(now()) && h("div.now", { style: left(period, now()) }),
  ];
}

function marks(period) {
  const hours = period.days.flatMap((day) => every(HOUR, day));
  return period.view === "day" ? hours : hours.filter((at) => new Date(at).getHours() % 6 === 0);
}

function hourOf(moment) {
  const date = new Date(moment);
  return date.getMinutes() ? formatClock(moment) : `${date.getHours()}`.padStart(2, "0");
}

function lengthIfOdd({ start, end }) {
  const hours = (end - start) / HOUR;
  return hours !== 24 && h("small", { title: "The clocks change on this day." }, ` ${hours} h`);
}

function left(period, moment) {
  return { left: `${period.shareOf(moment) * 100}%` };
}
