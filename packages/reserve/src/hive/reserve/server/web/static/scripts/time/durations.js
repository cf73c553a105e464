// Fields for moments and for lengths of time.
import { input } from "../ui/forms.js";
import { DAY, fromWall, HOUR, MINUTE, toWall } from "./clock.js";

const UNITS = { w: 7 * DAY, d: DAY, h: HOUR, m: MINUTE, s: 1000 };
const PART =
  /(\d+(?:[.,]\d+)?)\s*(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*/g;

/** Until it is edited it keeps its exact moment, which the text loses in a repeated hour. */
export class MomentInput {
  #moment = null;

  constructor(name, moment = null, attributes = {}) {
    this.element = input(name, { type: "datetime-local", max: "2999-12-31T23:59", ...attributes });
    this.moment = moment && new Date(moment).getTime();
  }

  get moment() {
    const text = this.element.value;
    if (!text) return null;
    return this.#moment !== null && toWall(this.#moment) === text ? this.#moment : fromWall(text);
  }

  set moment(moment) {
    this.#moment = moment;
    const text = moment === null ? "" : toWall(moment);
    if (this.element.value !== text) this.element.value = text;
  }
}

/** Read `90m`, `1h 30m` or `2 days` as seconds. A bare number is hours, and nothing is null. */
export function parseSeconds(text) {
  const words = text.trim().toLowerCase().replace(/^[\d.,]+$/, "$&h");
  if (!words) return null;
  if (words.replace(PART, "")) {
    throw new RangeError(`“${text}” is not a length of time. Try 90m, 4h or 2d.`);
  }
  const lengthOf = ([, count, unit]) => count.replace(",", ".") * UNITS[unit[0]];
  return [...words.matchAll(PART)].reduce((sum, part) => sum + lengthOf(part), 0) / 1000;
}

/** Exactly, so that a form gives back what it was given. */
export function secondsAsText(seconds) {
  if (!seconds) return "";
  const [unit, length] = Object.entries(UNITS).find(([, one]) => seconds * 1000 % one === 0) ??
    ["s", 1000];
  return `${seconds * 1000 / length}${unit}`;
}

/** The seconds in one of the server's durations, such as `P1DT30M`. */
export function secondsOf(duration) {
  const parts = /^P(?:(\d+)Y)?(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?$/.exec(duration);
  const lengths = [365 * DAY, DAY, HOUR, MINUTE, 1000];
  return parts && lengths.reduce((sum, length, n) => sum + length * (parts[n + 1] ?? 0), 0) / 1000;
}
