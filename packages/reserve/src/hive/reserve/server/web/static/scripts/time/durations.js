// Converts durations between what a user types, seconds, and the API's ISO 8601 text.
import { DAY, HOUR, MINUTE } from "./clock.js";

/** @import { Maybe } from "../types.ts" */

/** @type {Record<string, number>} */
const UNITS = { w: 7 * DAY, d: DAY, h: HOUR, m: MINUTE, s: 1000 };
const PART =
  /(\d+(?:[.,]\d+)?)\s*(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*/g;

/**
 * Parse text such as `90m`, `1h 30m` or `2 days` as seconds.
 *
 * A bare number means hours, and empty text gives null. Anything else throws a RangeError.
 *
 * @param {string} text
 */
export function parseSeconds(text) {
  const words = text.trim().toLowerCase().replace(/^[\d.,]+$/, "$&h");
  if (!words) return null;
  if (words.replace(PART, "")) {
    throw new RangeError(`“${text}” is not a length of time. Try 90m, 4h or 2d.`);
  }
  /** @param {string[]} match */
  const lengthOf = ([, count, unit]) => Number(count.replace(",", ".")) * UNITS[unit[0]];
  return [...words.matchAll(PART)].reduce((sum, part) => sum + lengthOf(part), 0) / 1000;
}

/**
 * Format seconds in the largest unit that is exact, so that a form can read them back.
 *
 * @param {number | null} seconds
 */
export function secondsAsText(seconds) {
  if (!seconds) return "";
  const [unit, length] =
    Object.entries(UNITS).find(([, unitLength]) => seconds * 1000 % unitLength === 0) ??
      ["s", 1000];
  return `${seconds * 1000 / length}${unit}`;
}

/**
 * Return the seconds in one of the API's durations, such as `P1DT30M`, or null for none.
 *
 * @param {Maybe<string>} duration
 */
export function secondsOf(duration) {
  const parts = /^P(?:(\d+)Y)?(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?$/.exec(
    duration ?? "",
  );
  const lengths = [365 * DAY, DAY, HOUR, MINUTE, 1000];
  return parts &&
    lengths.reduce((sum, length, n) => sum + length * Number(parts[n + 1] ?? 0), 0) / 1000;
}

/**
 * Format an optional number of seconds as a duration for the API.
 *
 * @param {number | null} seconds
 */
export function isoDuration(seconds) {
  return seconds === null ? null : `PT${Number(seconds.toFixed(6))}S`;
}
