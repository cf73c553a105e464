// Chooses round values for the ticks of chart axes.
import { DAY, HOUR, MINUTE, startOfDay } from "../time/clock.js";
import { formatClock } from "../time/format.js";

const STEPS = [5 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR];
const shortDate = new Intl.DateTimeFormat(navigator.language, { day: "numeric", month: "short" });

/**
 * Return evenly spaced round values, from zero to the first that is at least `max`.
 *
 * @param {number} max
 */
export function valueTicks(max) {
  const rough = (max || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 2.5, 5].find((factor) => factor * power >= rough) ?? 10);
  return Array.from({ length: Math.ceil((max || 1) / step) + 1 }, (_, n) => n * step);
}

/**
 * Return up to `count` moments that are round in local time, each with its label.
 *
 * @param {number} start
 * @param {number} end
 * @param {number} count
 */
export function timeTicks(start, end, count) {
  const rough = (end - start) / count;
  const step = STEPS.find((candidate) => candidate >= rough) ?? DAY;
  const days = Math.ceil(rough / DAY);
  /** @type {[moment: number, label: string][]} */
  const ticks = [];
  for (let day = startOfDay(start); day <= end; day = startOfDay(day, days)) {
    ticks.push([day, shortDate.format(day)]);
    for (let offset = step; offset < DAY; offset += step) {
      const at = new Date(day).setHours(0, offset / MINUTE);
      ticks.push([at, formatClock(at)]);
    }
  }
  return ticks.filter(([at]) => start <= at && at <= end);
}
