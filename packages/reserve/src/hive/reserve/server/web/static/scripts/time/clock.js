// The current time, and calendar arithmetic. A moment is milliseconds since 1970. Days are in the
// browser's time zone, and need not have 24 hours.

/** @import { Moment } from "../types.ts" */

/** A minute, in milliseconds. */
export const MINUTE = 60_000;
/** An hour, in milliseconds. */
export const HOUR = 60 * MINUTE;
/** 24 hours, in milliseconds. */
export const DAY = 24 * HOUR;

/** The name of the browser's time zone. */
export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

let skew = 0;

/** Return the current time by the server's clock, which decides what is in the past. */
export function now() {
  return Date.now() + skew;
}

/**
 * Record the server's current time, which `now` follows from then on.
 *
 * @param {number} moment
 */
export function setClock(moment) {
  skew = moment - Date.now();
}

/**
 * Return the start of a moment's day, or of the day that is `days` later.
 *
 * @param {Moment} moment
 * @param {number} [days]
 */
export function startOfDay(moment, days = 0) {
  const date = new Date(moment);
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() + days).getTime();
}

/**
 * Format a moment as a datetime-local input does: `2031-02-03T18:00`.
 *
 * @param {number} moment
 */
export function toWallTime(moment) {
  const offset = new Date(moment).getTimezoneOffset() * MINUTE;
  return new Date(moment - offset).toISOString().slice(0, 16);
}

/**
 * Return the first moment at which the local clock shows this time.
 *
 * It throws a RangeError if the text is incomplete, or if the clocks skip that time.
 *
 * @param {string} text
 */
export function fromWallTime(text) {
  const moment = new Date(text).getTime();
  if (Number.isNaN(moment)) throw new RangeError("Enter a complete date and time.");
  if (toWallTime(moment) !== text) {
    throw new RangeError(
      `The clocks skip ${text.replace("T", " ")} in ${zone}. Choose another time.`,
    );
  }
  return moment;
}

/**
 * Format a moment's day as a date input does: `2031-02-03`.
 *
 * @param {number} moment
 */
export function toDate(moment) {
  return toWallTime(moment).slice(0, 10);
}

/**
 * Return the start of a day such as `2031-02-03`, or null if the text is not a date.
 *
 * @param {string | null} text
 */
export function fromDate(text) {
  if (!text || !/^[12]\d{3}-\d\d-\d\d$/.test(text)) return null;
  return startOfDay(`${text}T12:00`) || null;
}

/**
 * Return whether a moment's local time occurs twice, because the clocks are put back.
 *
 * @param {number} moment
 */
export function isRepeated(moment) {
  /** @param {number} at */
  const offset = (at) => new Date(at).getTimezoneOffset() * MINUTE;
  const updateBooking = offset(moment + DAY) - offset(moment - DAY);
  return updateBooking > 0 &&
    [updateBooking, -updateBooking].some((shift) =>
      toWallTime(moment + shift) === toWallTime(moment)
    );
}

/**
 * Parse a time from the server, rounding it up to a whole millisecond.
 *
 * The server counts microseconds, so a start that was rounded down would overlap the booking that
 * ends there.
 *
 * @param {string} text
 */
export function parseRoundingUp(text) {
  return Date.parse(text) + Number(/\.\d{3}0*[1-9]/.test(text));
}

/**
 * Format a moment as ISO 8601 text in UTC, as the API expects.
 *
 * @param {number} moment
 */
export function iso(moment) {
  return new Date(moment).toISOString();
}

/**
 * Format an optional moment for the API.
 *
 * @param {number | null} moment
 */
export function isoOrNull(moment) {
  return moment === null ? null : iso(moment);
}
