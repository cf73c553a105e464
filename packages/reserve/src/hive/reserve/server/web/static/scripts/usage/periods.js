// The periods that usage is shown for, each cut into the columns of its chart.
import { now, startOfDay } from "../time/clock.js";
import { formatDate } from "../time/format.js";

const format = (options) => new Intl.DateTimeFormat(navigator.language, options).format;
const shortDate = format({ day: "numeric", month: "short" });

/** The server splits the time from `start()` until now `per` day, week or month. */
export const PERIODS = new Map([
  ["days", {
    name: "7 days",
    per: "day",
    start: () => startOfDay(now(), -6),
    label: format({ weekday: "short" }),
    title: formatDate,
  }],
  ["weeks", {
    name: "8 weeks",
    per: "week",
    start: () => startOfDay(now(), -((new Date(now()).getDay() + 6) % 7) - 7 * 7),
    label: shortDate,
    title: (start) => `The week from ${formatDate(start)}`,
  }],
  ["months", {
    name: "12 months",
    per: "month",
    start: () => new Date(new Date(now()).getFullYear(), new Date(now()).getMonth() - 11).getTime(),
    label: format({ month: "short" }),
    title: format({ month: "long", year: "numeric" }),
  }],
]);
