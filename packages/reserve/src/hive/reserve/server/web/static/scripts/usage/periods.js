// The periods that usage is shown for, each cut into the columns of its chart.
import { now, startOfDay } from "../time/clock.js";
import { formatDate } from "../time/format.js";

const format = (options) => new Intl.DateTimeFormat(navigator.language, options).format;
const shortDate = format({ day: "numeric", month: "short" });

/** `start(n)` is where the column begins that lies `n` before the one of now. */
export const PERIODS = new Map([
  ["days", {
    name: "7 days",
    count: 7,
    start: (back) => startOfDay(now(), -back),
    label: format({ weekday: "short" }),
    title: formatDate,
  }],
  ["weeks", {
    name: "8 weeks",
    count: 8,
    start: (back) => startOfDay(now(), -((new Date(now()).getDay() + 6) % 7) - 7 * back),
    label: shortDate,
    title: (start) => `The week from ${formatDate(start)}`,
  }],
  ["months", {
    name: "12 months",
    count: 12,
    start: (back) => new Date(startOfDay(now())).setMonth(new Date(now()).getMonth() - back, 1),
    label: format({ month: "short" }),
    title: format({ month: "long", year: "numeric" }),
  }],
]);

/** The last has no `end`, since it lasts until now. */
export function columnsOf({ count, start, label, title }) {
  return Array.from({ length: count }, (_, n) => count - 1 - n).map((back) => ({
    start: start(back),
    end: back ? start(back - 1) : null,
    label: label(start(back)),
    title: title(start(back)),
  }));
}
