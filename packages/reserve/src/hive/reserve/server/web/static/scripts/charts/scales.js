// Round values for axes.
import { DAY, HOUR, MINUTE, startOfDay } from "../time/clock.js";
import { formatClock } from "../time/format.js";

const STEPS = [5 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR];
const shortDate = new Intl.DateTimeFormat(navigator.language, { day: "numeric", month: "short" });

/** From zero to the first round value that is not below `most`. */
export function valueTicks(most) {
  const rough = (most || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= rough);
  return Array.from({ length: Math.ceil((most || 1) / step) + 1 }, (_, n) => n * step);
}

/** Up to `count` moments that are round on the viewer's clock, each with its label. */
export function timeTicks(start, end, count) {
  const rough = (end - start) / count;
  const step = STEPS.find((one) => one >= rough);
  const days = Math.ceil(rough / DAY);
  const ticks = [];
  for (let day = startOfDay(start); day <= end; day = startOfDay(day, days)) {
    ticks.push([day, shortDate.format(day)]);
    for (let since = step; since < DAY; since += step) {
      const at = new Date(day).setHours(0, since / MINUTE);
      ticks.push([at, formatClock(at)]);
    }
  }
  return ticks.filter(([at]) => start <= at && at <= end);
}
