/// <reference lib="deno.ns" />
import { deepStrictEqual as equal } from "node:assert";
import { describe } from "@hive/profiler/details.js";
import { formatCount, formatTime } from "@hive/profiler/format.js";
import { nameMatcher, totalTime } from "@hive/profiler/search.js";
import { eventsWhere, firstAbove, unpack } from "@hive/profiler/tracks.js";
import { Viewport } from "@hive/profiler/viewport.js";

/** Return a timeline with a step, an op inside it, and later a block of five short events. */
async function sampleTimeline() {
  const track = {
    group: "rank 0",
    title: "main",
    rank: 0,
    sampled: false,
    name: [0, 1, 1],
    kind: [0, 1, 1],
    depth: [0, 1, 0],
    delay: [100, 20, 180],
    duration: [100, 30, 50],
    events: [1, 1, 5],
    busy: [100, 100, 40],
  };
  const kinds = [["step", "step"], ["ops", "op"]];
  const json = JSON.stringify({
    length: 350,
    inFull: null,
    kinds,
    names: ["train", "matmul"],
    tracks: [track],
  });
  const deflated = new Blob([json]).stream().pipeThrough(new CompressionStream("deflate"));
  return unpack(btoa(String.fromCharCode(...await new Response(deflated).bytes())));
}

/** Return a view of a recording of 1,000 ns, on a canvas that is 100 pixels wide. */
function sampleViewport() {
  return Object.assign(new Viewport(1000, () => {}), { width: 100 });
}

Deno.test("a time has three digits in the largest unit that fits", () => {
  equal([0, 7, 1234, 45_600_000, 2e9].map((time) => formatTime(time)), [
    "0",
    "7 ns",
    "1.23 us",
    "45.6 ms",
    "2.00 s",
  ]);
});

Deno.test("a time has enough digits for the resolution", () => {
  equal(formatTime(1_000_020_000, 10_000), "1.00002 s");
});

Deno.test("only a count of one takes the singular", () => {
  equal([1, 1200].map((count) => formatCount(count, "match", "matches")), [
    "1 match",
    "1,200 matches",
  ]);
});

Deno.test("a binary search finds the first value above the limit", () => {
  equal([0, 1, 2, 3].map((limit) => firstAbove([1, 2, 2, 3], limit)), [0, 1, 3, 4]);
  equal(firstAbove([1, 2, 2, 3], 9, 0, 2), 2);
});

Deno.test("unpacking adds up the delays and sorts the boxes into lanes", async () => {
  const [track] = (await sampleTimeline()).tracks;
  equal([...track.start], [100, 120, 300]);
  equal(track.lanes.map((lane) => lane.rows), [[0, 2], [1]]);
  equal([...track.lanes[0].busyBefore], [0, 100, 120]);
});

Deno.test("a box is found under the pointer or within the slack", async () => {
  const [lane] = (await sampleTimeline()).tracks[0].lanes;
  equal([150, 204, 250, 296].map((time) => lane.rowNear(time, 5)), [0, 0, undefined, 2]);
});

Deno.test("a search skips joined blocks, and counts nested time once", async () => {
  const events = eventsWhere((await sampleTimeline()).tracks, () => true);
  equal(events.map(({ row }) => row), [0, 1]);
  equal(totalTime(events), 100);
});

Deno.test("a query matches part of a name, or in quotes a whole or truncated name", () => {
  const names = ["aten::MatMul", "matmul", "matm…"];
  equal(names.map(nameMatcher("matmul")), [true, true, false]);
  equal(names.map(nameMatcher('"matmul"')), [false, true, true]);
});

Deno.test("an event is described by its name, and a block by its count", async () => {
  const data = await sampleTimeline();
  equal([1, 2].map((row) => describe({ track: data.tracks[0], row }, data).title), [
    "matmul",
    "5 short events",
  ]);
});

Deno.test("zooming keeps the time under the pointer in place", () => {
  const view = sampleViewport();
  view.zoom(4, 80);
  equal([view.time(80), view.span], [800, 250]);
});

Deno.test("the view never leaves the recording", () => {
  const view = sampleViewport();
  view.show(-50, 200);
  equal(view.start, 0);
  view.move(9999);
  equal(view.end, 1000);
  view.zoom(1 / 100);
  equal([view.start, view.span, view.showsAll], [0, 1000, true]);
});

Deno.test("fitting centres an interval, even one with no length", () => {
  const view = sampleViewport();
  view.fit(400, 100, 0.5);
  equal([view.start, view.end], [350, 550]);
  view.fit(500, 0);
  equal(view.x(500), 50);
});
