// Charts of a node's past.
import { get, getAll } from "../api.js";
import { lineChart } from "../charts/line-chart.js";
import { DAY, HOUR, iso, MINUTE, now } from "../time/clock.js";
import { formatPeriod, formatTime } from "../time/format.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { segments, simulatedBadge } from "../ui/components.js";
import { table } from "../ui/tables.js";
import { gpuNumber, memory } from "../format.js";

const REFRESH_MS = 30_000;
const POINTS = 120;
const MOST_PROGRAMS = 20;
const LENGTHS = [[15 * MINUTE, "15 min"], [2 * HOUR, "2 hours"], [DAY, "Day"], [7 * DAY, "Week"], [
  30 * DAY,
  "30 days",
]];

export function history(node, signal) {
  let length = 2 * HOUR;
  async function load() {
    const [start, end] = [now() - length, now()];
    const [{ items }, gpus] = await Promise.all([
      get(`nodes/${encodeURIComponent(node)}/history`, { start: iso(start), points: POINTS }),
      getAll("gpus"),
    ]);
    return { start, end, samples: items, gpus: gpus.filter((gpu) => gpu.node === node) };
  }
  const content = live({ load, render, every: REFRESH_MS, signal });
  const chooser = segments("Period", LENGTHS, length, (chosen) => {
    length = chosen;
    content.refresh();
  });
  return h("section.card", h("header.row.spread", h("h2", "History"), chooser), content.element);
}

function render({ start, end, samples, gpus }) {
  if (!samples.length) return h("p.muted", "Nothing was recorded in this period.");
  const times = samples.map((sample) => Math.max(Date.parse(sample.at), start));
  const labels = samples.map(({ at, until }) => periodOf(at, until));
  const frame = { start, end, times, labels, longestStep: longestStep(end - start) };
  const ofGpus = (key, scale = 1) =>
    gpus.map((gpu, n) => ({
      name: `GPU ${gpuNumber(gpu)}`,
      hue: (250 + n * 137.5) % 360,
      values: samples.map((sample) =>
        (sample.gpus.find(({ id }) => id === gpu.id)?.[key] ?? NaN) / scale
      ),
    }));
  const ofNode = (name, hue, value) => ({ name, hue, values: samples.map(value) });
  const share = (used, total) => (100 * (used ?? NaN)) / (total || NaN);
  const simulated = simulatedBadge(gpus.some((gpu) => gpu.simulated));
  const capacity = Math.max(0, ...gpus.map((gpu) => gpu.memory_total_mib / 1024));
  const charts = gpus.length
    ? [
      { title: "GPU utilisation", unit: "%", most: 100, series: ofGpus("utilization_pct") },
      { title: "GPU memory", unit: "GiB", most: capacity, series: ofGpus("memory_used_mib", 1024) },
      { title: "GPU power", unit: "W", series: ofGpus("power_w") },
      { title: "GPU temperature", unit: "°C", series: ofGpus("temperature_c") },
    ]
    : [];
  const series = [
    ofNode("CPU", 250, (sample) => sample.cpu_pct),
    ofNode("Memory", 28, (sample) => share(sample.memory_used_mib, sample.memory_total_mib)),
    ofNode("Disk", 165, (sample) => share(sample.disk_used_mib, sample.disk_total_mib)),
  ];
  charts.push({ title: "Machine", unit: "%", most: 100, series });
  return [
    simulated && h("p.muted", simulated, " These GPUs' figures are made up."),
    h("div.charts", charts.map((chart) => lineChart({ ...frame, ...chart }))),
    programs(samples, gpus),
  ];
}

/** Further apart than this, two samples have a time between them in which nobody watched. */
function longestStep(length) {
  return Math.max((2.5 * length) / POINTS, 2.5 * MINUTE);
}

function programs(samples, gpus) {
  const numbers = new Map(gpus.map((gpu) => [gpu.id, gpuNumber(gpu)]));
  const sightings = samples.flatMap(({ at, until, gpus }) =>
    gpus.flatMap(({ id, processes }) => (processes ?? []).map((one) => ({ ...one, at, until, id })))
  );
  const groups = Map.groupBy(sightings, ({ user, program }) => JSON.stringify([user, program]));
  const rows = [...groups.values()].sort((a, b) => latest(lastOf(b)) - latest(lastOf(a)));
  if (!rows.length) return null;
  return [
    h("h3", "Last seen on its GPUs"),
    table("Programs", rows.slice(0, MOST_PROGRAMS), {
      Owner: ([{ user }]) => user,
      Program: ([{ program }]) => program && h("code", program),
      GPUs: (seen) =>
        [...new Set(seen.map(({ id }) => numbers.get(id) ?? "removed"))].sort().join(", "),
      "First seen": (seen) => timeOf(firstOf(seen), "first_seen"),
      "Last seen": (seen) => timeOf(lastOf(seen), "last_seen"),
      "Most memory": (seen) => memory(Math.max(...seen.map((one) => one.memory_mib ?? -Infinity))),
    }, { numeric: ["Most memory"] }),
  ];
}

const earliest = (sighting) => Date.parse(sighting.first_seen ?? sighting.at);
const latest = (sighting) => Date.parse(sighting.last_seen ?? sighting.until);
const firstOf = (seen) => seen.reduce((a, b) => (earliest(b) < earliest(a) ? b : a));
const lastOf = (seen) => seen.reduce((a, b) => (latest(b) > latest(a) ? b : a));

/** Where the time itself was not kept, it is known only to lie within its sample. */
function timeOf(sighting, key) {
  if (sighting[key]) return formatTime(sighting[key]);
  return `within ${formatPeriod(sighting.at, sighting.until)}`;
}

function periodOf(start, end) {
  return formatTime(start) === formatTime(end) ? formatTime(start) : formatPeriod(start, end);
}
