// Formats moments, periods and durations for display, in the browser's time zone.
import { DAY, HOUR, isRepeated, MINUTE, now, startOfDay } from "./clock.js";

/** @import { Moment } from "../types.ts" */

/** @param {Intl.DateTimeFormatOptions} options */
const formatter = (options) => new Intl.DateTimeFormat(navigator.language, options);
/** @type {Intl.DateTimeFormatOptions} */
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
/** @type {Intl.DateTimeFormatOptions} */
const DATE = { weekday: "short", day: "numeric", month: "short" };
const clock = formatter(CLOCK);
const zonedClock = formatter({ ...CLOCK, timeZoneName: "short" });
const date = formatter(DATE);
const dateWithYear = formatter({ ...DATE, year: "numeric" });

/** @param {Moment} moment */
const toMilliseconds = (moment) => new Date(moment).getTime();

/**
 * Format the time of day, adding the zone if that time occurs twice on its day.
 *
 * @param {Moment} moment
 */
export function formatClock(moment) {
  return (isRepeated(toMilliseconds(moment)) ? zonedClock : clock).format(toMilliseconds(moment));
}

/**
 * Format the date, adding the year unless it is the current one.
 *
 * @param {Moment} moment
 */
export function formatDate(moment) {
  const thisYear = new Date(moment).getFullYear() === new Date(now()).getFullYear();
  return (thisYear ? date : dateWithYear).format(toMilliseconds(moment));
}

/**
 * Format the time of day, adding the date unless it is today.
 *
 * @param {Moment} moment
 */
export function formatTime(moment) {
  const today = startOfDay(moment) === startOfDay(now());
  return today ? formatClock(moment) : `${formatDate(moment)} ${formatClock(moment)}`;
}

/**
 * Format the time from `start` to `end`, which is null or Infinity if the period has no end.
 *
 * @param {Moment} start
 * @param {Moment | null} end
 */
export function formatPeriod(start, end) {
  if (!end || end === Infinity) return `${formatTime(start)} until further notice`;
  const sameDay = startOfDay(start) === startOfDay(end);
  return `${formatTime(start)} – ${sameDay ? formatClock(end) : formatTime(end)}`;
}

/**
 * Format milliseconds in their two largest units, such as `1h 30m`.
 *
 * @param {number} length
 */
export function formatDuration(length) {
  if (length < MINUTE) return `${Math.max(Math.round(length / 1000), 0)}s`;
  const whole = Math.round(length / MINUTE) * MINUTE;
  const counts = [whole / DAY, (whole % DAY) / HOUR, (whole % HOUR) / MINUTE].map(Math.floor);
  const first = counts.findIndex(Boolean);
  const parts = counts.map((count, n) => count && `${count}${"dhm"[n]}`);
  return parts.slice(first, first + 2).filter(Boolean).join(" ");
}
