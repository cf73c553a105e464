// Moments and periods in words, in the viewer's zone. They take milliseconds or ISO text.
import { DAY, HOUR, isRepeated, MINUTE, now, startOfDay } from "./clock.js";

const formatter = (options) => new Intl.DateTimeFormat(navigator.language, options);
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DATE = { weekday: "short", day: "numeric", month: "short" };
const clock = formatter(CLOCK);
const zonedClock = formatter({ ...CLOCK, timeZoneName: "short" });
const date = formatter(DATE);
const dateWithYear = formatter({ ...DATE, year: "numeric" });

const ms = (moment) => new Date(moment).getTime();

export function formatClock(moment) {
  return (isRepeated(ms(moment)) ? zonedClock : clock).format(ms(moment));
}

export function formatDate(moment) {
  const thisYear = new Date(moment).getFullYear() === new Date(now()).getFullYear();
  return (thisYear ? date : dateWithYear).format(ms(moment));
}

/** With the date, unless it is today. */
export function formatTime(moment) {
  const today = startOfDay(moment) === startOfDay(now());
  return today ? formatClock(moment) : `${formatDate(moment)} ${formatClock(moment)}`;
}

export function formatPeriod(start, end) {
  if (!end || end === Infinity) return `${formatTime(start)} until further notice`;
  const sameDay = startOfDay(start) === startOfDay(end);
  return `${formatTime(start)} – ${sameDay ? formatClock(end) : formatTime(end)}`;
}

/** The two largest units: `1h 30m`. */
export function formatDuration(length) {
  if (length < MINUTE) return `${Math.max(Math.round(length / 1000), 0)}s`;
  const whole = Math.round(length / MINUTE) * MINUTE;
  const counts = [whole / DAY, (whole % DAY) / HOUR, (whole % HOUR) / MINUTE].map(Math.floor);
  const first = counts.findIndex(Boolean);
  const parts = counts.map((count, n) => count && `${count}${"dhm"[n]}`);
  return parts.slice(first, first + 2).filter(Boolean).join(" ");
}
