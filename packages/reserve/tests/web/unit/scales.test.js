import { at } from "./samples.js";
import { deepStrictEqual as equal } from "node:assert";
import { timeTicks, valueTicks } from "@hive/reserve/charts/scales.js";
import { DAY } from "@hive/reserve/time/clock.js";

Deno.test("value ticks are round and reach the maximum", () => {
  equal(valueTicks(100), [0, 25, 50, 75, 100]);
  equal(valueTicks(33), [0, 10, 20, 30, 40]);
});

Deno.test("a chart of zeros still has an axis", () => {
  equal(valueTicks(0), [0, 0.25, 0.5, 0.75, 1]);
});

Deno.test("time ticks are round on the local clock", () => {
  const labels = timeTicks(at("10:10"), at("12:10"), 4).map(([, label]) => label);
  equal(labels, ["10:30", "11:00", "11:30", "12:00"]);
});

Deno.test("a long period has ticks only at midnights, and no more than were asked for", () => {
  const labels = timeTicks(at("12:00"), at("12:00") + 30 * DAY, 3).map(([, label]) => label);
  equal(labels, ["11 May", "21 May", "31 May"]);
});
