import { at } from "./samples.js";
import { deepStrictEqual as equal, match, throws } from "node:assert";
import * as clock from "@hive/reserve/time/clock.js";
import {
  isoDuration,
  parseSeconds,
  secondsAsText,
  secondsOf,
} from "@hive/reserve/time/durations.js";
import {
  formatClock,
  formatDuration,
  formatPeriod,
  formatTime,
} from "@hive/reserve/time/format.js";

const { DAY, HOUR, MINUTE } = clock;

Deno.test("a day on which the clocks change has 23 or 25 hours", () => {
  const hours = ["2030-03-31T12:00", "2030-05-01T12:00", "2030-10-27T12:00"].map((noon) =>
    (clock.startOfDay(noon, 1) - clock.startOfDay(noon)) / HOUR
  );
  equal(hours, [23, 24, 25]);
});

Deno.test("a wall time is in the local zone", () => {
  equal(clock.iso(clock.fromWallTime("2030-05-01T18:00")), "2030-05-01T16:00:00.000Z");
  equal(clock.toWallTime(Date.parse("2030-01-01T23:30Z")), "2030-01-02T00:30");
});

Deno.test("a wall time that is incomplete or that the clocks skip is refused", () => {
  throws(() => clock.fromWallTime("2030-03-31T02:30"), /The clocks skip 2030-03-31 02:30/);
  throws(() => clock.fromWallTime("2030-03-31T"), /complete date and time/);
});

Deno.test("both occurrences of a repeated hour are recognised and shown differently", () => {
  const first = Date.parse("2030-10-27T00:30Z");
  equal([-1, 0, 1, 2].map((hours) => clock.isRepeated(first + hours * HOUR)), [
    false,
    true,
    true,
    false,
  ]);
  equal(new Set([formatClock(first), formatClock(first + HOUR)]).size, 2);
});

Deno.test("a date gives the start of its day, and anything else gives null", () => {
  equal(clock.fromDate("2030-05-01"), at("00:00"));
  for (const text of [null, "", "tomorrow", "0030-05-01", "2030-13-01"]) {
    equal(clock.fromDate(text), null);
  }
});

Deno.test("the server's microseconds are rounded up", () => {
  const second = Date.parse("2030-05-01T10:00:00Z");
  equal(clock.parseRoundingUp("2030-05-01T10:00:00.123000Z"), second + 123);
  equal(clock.parseRoundingUp("2030-05-01T10:00:00.123001Z"), second + 124);
});

Deno.test("a typed duration is read as seconds", () => {
  const texts = ["90m", "1h 30m", "1,5", "1.5 Hours", "2 days", "1w", "45s", " "];
  equal(texts.map(parseSeconds), [5400, 5400, 5400, 5400, 172_800, 604_800, 45, null]);
});

Deno.test("text that is not a duration is refused", () => {
  for (const text of ["soon", "-1h", "1h later", "1.2.3"]) {
    throws(() => parseSeconds(text), RangeError);
  }
});

Deno.test("a duration survives the round trip through a form and through the API", () => {
  for (const seconds of [0.5, 61, 5400, 86_400, 1_209_600]) {
    equal(parseSeconds(secondsAsText(seconds)), seconds);
    equal(secondsOf(isoDuration(seconds)), seconds);
  }
});

Deno.test("the API's durations are read, and a missing one is null", () => {
  equal(["P1DT30M", "PT4H", "P1Y1D", null].map(secondsOf), [88_200, 14_400, 366 * 86_400, null]);
});

Deno.test("a duration is shown in its two largest units", () => {
  const lengths = [-5, 45_000, 90 * MINUTE, HOUR - 1000, DAY + 2 * HOUR + 5 * MINUTE, DAY + MINUTE];
  equal(lengths.map(formatDuration), ["0s", "45s", "1h 30m", "1h", "1d 2h", "1d"]);
});

Deno.test("a time has its date unless it is today, and its year unless it is this year", () => {
  equal(formatTime(at("18:05")), "18:05");
  match(formatTime(at("18:05") + DAY), /^Thu,? 2 May 18:05$/);
  match(formatTime("2031-05-01T18:05"), /2031 18:05$/);
});

Deno.test("a period with no end lasts until further notice", () => {
  equal(formatPeriod(at("13:00"), at("15:00")), "13:00 – 15:00");
  for (const end of [null, Infinity]) {
    equal(formatPeriod(at("13:00"), end), "13:00 until further notice");
  }
});
