import { at, gpu, node } from "./samples.js";
import { deepStrictEqual as equal } from "node:assert";
import { conflictsOf, newConflictsOf, rebase, startOf } from "@hive/reserve/calendar/drafts.js";
import { HEADING_HEIGHT, Layout, ROW_HEIGHT } from "@hive/reserve/calendar/layout.js";
import { Period } from "@hive/reserve/calendar/period.js";

const [A0, A1, A2, B0] = [gpu("a", 0), gpu("a", 1), gpu("a", 2), gpu("b", 0)];
const LAYOUT = new Layout([node("a", 3), node("b", 1)]);
const BOOKING = {
  booking: 7,
  version: 1,
  early: [],
  gpus: [A0],
  start: at("14:00"),
  end: at("16:00"),
};

Deno.test("each node has a heading and a row for each GPU", () => {
  equal(LAYOUT.height, 2 * HEADING_HEIGHT + 4 * ROW_HEIGHT);
  equal([A0, B0, gpu("hidden", 0)].map((device) => LAYOUT.rowOf(device)), [0, 3, undefined]);
});

Deno.test("a height on a heading gives the row below, and one past the end gives the last", () => {
  const secondHeading = LAYOUT.sections[1].top;
  equal([0, secondHeading - 1, secondHeading, 9999].map((y) => LAYOUT.rowAt(y)), [0, 2, 3, 3]);
});

Deno.test("rows that touch form one band, and a heading or a gap splits it", () => {
  const heights = [[A1, A0], [A0, A2], [A2, B0], [gpu("hidden", 0)]].map((gpus) =>
    LAYOUT.bands(gpus).map(({ height }) => height / ROW_HEIGHT)
  );
  equal(heights, [[2], [1, 1], [1, 1], []]);
});

Deno.test("rows can be selected upwards as well as downwards", () => {
  equal(LAYOUT.gpusBetween(3, 1), [A1, A2, B0]);
});

Deno.test("a period has a slot for each quarter or hour that really passes", () => {
  const longDay = Date.parse("2030-10-27T12:00Z");
  equal(new Period("day", longDay).edges.length - 1, 25 * 4);
  equal(new Period("week", longDay).edges.length - 1, 7 * 24 + 1);
});

Deno.test("a moment snaps to the nearest slot boundary, even outside the period", () => {
  const day = new Period("day", at("12:00"));
  equal([day.snap(at("12:07")), day.snap(at("12:08"))], [at("12:00"), at("12:15")]);
  equal(day.shifted(3).snap(at("12:08")), at("12:15"));
});

Deno.test("a moment outside the period belongs to its nearest end", () => {
  const day = new Period("day", at("12:00"));
  equal([0, at("06:00"), Infinity].map((moment) => day.fractionOf(moment)), [0, 0.25, 1]);
  equal([0, at("06:00"), Infinity].map((moment) => day.slotOf(moment)), [0, 24, 95]);
});

Deno.test("a conflict has only the GPUs that both sides want", () => {
  const entry = { booking: 8, gpus: [A0, A1], start: at("15:00"), end: at("17:00") };
  equal(conflictsOf(BOOKING, [entry]), [{ ...entry, gpus: [A0] }]);
});

Deno.test("a draft conflicts with neither its own booking, an adjacent one, nor the past", () => {
  const adjacent = { booking: 8, gpus: [A0], start: at("16:00"), end: at("17:00") };
  const past = { booking: 9, gpus: [A0], start: at("10:00"), end: at("11:00") };
  equal(conflictsOf({ ...BOOKING, start: at("10:00") }, [BOOKING, adjacent, past]), []);
});

Deno.test("changing only the end conflicts only in the added time", () => {
  const maintenance = { reason: "Fans", gpus: [A0], start: at("15:00"), end: at("16:30") };
  equal(newConflictsOf({ ...BOOKING, end: at("15:30") }, BOOKING, [maintenance]), []);
  equal(newConflictsOf({ ...BOOKING, end: at("17:00") }, BOOKING, [maintenance]), [maintenance]);
});

Deno.test("rebasing keeps the user's changes on top of someone else's", () => {
  const edited = { ...BOOKING, title: "edited", gpus: [A0, A1] };
  const newer = { ...BOOKING, version: 2, end: at("18:00") };
  const { version, title, gpus, end } = rebase(BOOKING, edited, newer);
  equal([version, title, gpus, end], [2, "edited", [A0, A1], at("18:00")]);
});

Deno.test("rebasing onto a booking that has started changes neither its start nor adds GPUs", () => {
  const edited = { ...BOOKING, start: at("15:00"), gpus: [A0, A1] };
  const { start, gpus } = rebase(BOOKING, edited, { ...BOOKING, start: at("11:00") });
  equal([start, gpus], [at("11:00"), [A0]]);
});

Deno.test("a draft that has begun leaves its start to the server", () => {
  equal(startOf({ ...BOOKING, start: at("11:59") }), null);
  equal(startOf(BOOKING), "2030-05-01T12:00:00.000Z");
});
