// The periods that the usage page offers.
import { now, startOfDay } from "../time/clock.js";
import { formatDate } from "../time/format.js";

/**
 * A period that ends now, and how its chart divides it into columns.
 *
 * @typedef {object} UsagePeriod
 * @property {string} key Its name in the URL.
 * @property {string} name
 * @property {"day" | "week" | "month"} per The length of one column.
 * @property {() => number} start
 * @property {(start: number) => string} label The short text below a column.
 * @property {(start: number) => string} title The heading of a column's tooltip.
 */

/** @param {Intl.DateTimeFormatOptions} options */
const format = (options) => new Intl.DateTimeFormat(navigator.language, options).format;
const shortDate = format({ day: "numeric", month: "short" });

/**
 * The periods to choose from, of which the first is the default.
 *
 * @type {UsagePeriod[]}
 */
export const PERIODS = [{
  key: "days",
  name: "7 days",
  per: "day",
  start: () => startOfDay(now(), -6),
  label: format({ weekday: "short" }),
  title: formatDate,
}, {
  key: "weeks",
  name: "8 weeks",
  per: "week",
  start: () => startOfDay(now(), -((new Date(now()).getDay() + 6) % 7) - 7 * 7),
  label: shortDate,
  title: (start) => `The week from ${formatDate(start)}`,
}, {
  key: "months",
  name: "12 months",
  per: "month",
  start: () => new Date(new Date(now()).getFullYear(), new Date(now()).getMonth() - 11).getTime(),
  label: format({ month: "short" }),
  title: format({ month: "long", year: "numeric" }),
}];
