// Moments are milliseconds since 1970. Days are the viewer's, and need not have 24 hours.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

let skew = 0;

/** By the server's clock, since that decides what is past. */
export function now() {
  return Date.now() + skew;
}

export function setClock(moment) {
  skew = moment - Date.now();
}

/** The first moment of the day that lies so many `days` after this moment's. */
export function startOfDay(moment, days = 0) {
  const date = new Date(moment);
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() + days).getTime();
}

/** As a datetime-local input has it: `2031-02-03T18:00`. */
export function toWall(moment) {
  const offset = new Date(moment).getTimezoneOffset() * MINUTE;
  return new Date(moment - offset).toISOString().slice(0, 16);
}

/** The first moment at which the viewer's clock reads this. */
export function fromWall(text) {
  const moment = new Date(text).getTime();
  if (Number.isNaN(moment)) throw new RangeError("Give a whole date and time.");
  if (toWall(moment) !== text) {
    throw new RangeError(
      `The clocks skip ${text.replace("T", " ")} in ${zone}. Choose another time.`,
    );
  }
  return moment;
}

export function toDate(moment) {
  return toWall(moment).slice(0, 10);
}

/** The start of a day such as `2031-02-03`, or null. */
export function fromDate(text) {
  return (/^[12]\d{3}-\d\d-\d\d$/.test(text) && startOfDay(new Date(`${text}T12:00`))) || null;
}

/** Whether the clock reads the same at another moment, because it is put back. */
export function isRepeated(moment) {
  const offset = (at) => new Date(at).getTimezoneOffset() * MINUTE;
  const change = offset(moment + DAY) - offset(moment - DAY);
  return change > 0 && [change, -change].some((by) => toWall(moment + by) === toWall(moment));
}

/** The server counts microseconds, and a start that was rounded down would overlap what ends there. */
export function notBefore(text) {
  return Date.parse(text) + Number(/\.\d{3}0*[1-9]/.test(text));
}

export function iso(moment) {
  return moment === null ? null : new Date(moment).toISOString();
}
