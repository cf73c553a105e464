// Charts a node's history, and lists the programs that ran on its GPUs.
import { get, getAll } from "../api.js";
import { lineChart } from "../charts/line-chart.js";
import { DAY, HOUR, iso, MINUTE, now } from "../time/clock.js";
import { formatPeriod, formatTime } from "../time/format.js";
import { h } from "../ui/dom.js";
import { liveView } from "../ui/live.js";
import { segmentedControl, simulatedBadge } from "../ui/components.js";
import { table } from "../ui/tables.js";
import { gpuNumber, memory } from "../format.js";

/** @import { Gpu, ProcessSample, Sample } from "../api-types.ts" */
/** @import { LineChart, Series } from "../charts/line-chart.js" */
/** @import { Interval } from "../types.ts" */

/**
 * A process on one GPU in one sample.
 *
 * @typedef {ProcessSample & { id: string, at: string, until: string }} ProcessRecord
 */

const REFRESH_MS = 30_000;
const POINTS = 120;
const MAX_PROGRAMS = 20;
/** @type {[number, string][]} */
const LENGTHS = [
  [15 * MINUTE, "15 min"],
  [2 * HOUR, "2 hours"],
  [DAY, "Day"],
  [7 * DAY, "Week"],
  [30 * DAY, "30 days"],
];

/**
 * Build the card with a node's charts, for a period that the user chooses.
 *
 * @param {string} node
 * @param {AbortSignal} signal
 */
export function history(node, signal) {
  let length = 2 * HOUR;
  async function load() {
    const [start, end] = [now() - length, now()];
    const [{ items }, gpus] = await Promise.all([
      get("nodes/{node}/history", { node, start: iso(start), points: POINTS }),
      getAll("gpus"),
    ]);
    return { start, end, samples: items, gpus: gpus.filter((gpu) => gpu.node === node) };
  }
  const content = liveView({ load, render, every: REFRESH_MS, signal });
  const chooser = segmentedControl("Period", LENGTHS, length, (chosen) => {
    length = chosen;
    content.refresh();
  });
  return h("section.card", h("header.row.spread", h("h2", "History"), chooser), content.element);
}

/** @param {Interval & { samples: Sample[], gpus: Gpu[] }} data */
function render({ start, end, samples, gpus }) {
  if (!samples.length) return h("p.muted", "Nothing was recorded in this period.");
  const times = samples.map((sample) => Math.max(Date.parse(sample.at), start));
  const labels = samples.map(({ at, until }) => periodOf(at, until ?? at));
  const axes = { start, end, times, labels, maxGap: maxGap(end - start) };
  /**
   * @param {"utilization_pct" | "memory_used_mib" | "power_w" | "temperature_c"} key
   * @param {number} [scale]
   */
  const gpuSeries = (key, scale = 1) =>
    gpus.map((gpu, n) => ({
      name: `GPU ${gpuNumber(gpu)}`,
      hue: (250 + n * 137.5) % 360,
      values: samples.map((sample) =>
        (sample.gpus.find(({ id }) => id === gpu.id)?.[key] ?? NaN) / scale
      ),
    }));
  /** @type {(name: string, hue: number, value: (sample: Sample) => number | null) => Series} */
  const nodeSeries = (name, hue, value) => ({ name, hue, values: samples.map(value) });
  /** @type {(used: number | null, total: number | null) => number} */
  const percentage = (used, total) => (100 * (used ?? NaN)) / (total || NaN);
  const simulated = simulatedBadge(gpus.some((gpu) => gpu.simulated));
  const capacity = Math.max(0, ...gpus.map((gpu) => (gpu.memory_total_mib ?? 0) / 1024));
  /** @type {Pick<LineChart, "title" | "unit" | "max" | "series">[]} */
  const charts = gpus.length
    ? [
      { title: "GPU utilisation", unit: "%", max: 100, series: gpuSeries("utilization_pct") },
      {
        title: "GPU memory",
        unit: "GiB",
        max: capacity,
        series: gpuSeries("memory_used_mib", 1024),
      },
      { title: "GPU power", unit: "W", series: gpuSeries("power_w") },
      { title: "GPU temperature", unit: "°C", series: gpuSeries("temperature_c") },
    ]
    : [];
  const series = [
    nodeSeries("CPU", 250, (sample) => sample.cpu_pct),
    nodeSeries(
      "Memory",
      28,
      (sample) => percentage(sample.memory_used_mib, sample.memory_total_mib),
    ),
    nodeSeries("Disk", 165, (sample) => percentage(sample.disk_used_mib, sample.disk_total_mib)),
  ];
  charts.push({ title: "Machine", unit: "%", max: 100, series });
  return [
    simulated && h("p.muted", simulated, " These GPUs' figures are made up."),
    h("div.charts", charts.map((chart) => lineChart({ ...axes, ...chart }))),
    programTable(samples, gpus),
  ];
}

/**
 * Return the time between two samples beyond which the node was not being watched.
 *
 * @param {number} length
 */
function maxGap(length) {
  return Math.max((2.5 * length) / POINTS, 2.5 * MINUTE);
}

/**
 * @param {Sample[]} samples
 * @param {Gpu[]} gpus
 */
function programTable(samples, gpus) {
  const numbers = new Map(gpus.map((gpu) => [gpu.id, gpuNumber(gpu)]));
  const records = samples.flatMap(({ at, until, gpus }) =>
    gpus.flatMap(({ id, processes }) =>
      (processes ?? []).map((process) => ({ ...process, at, until: until ?? at, id }))
    )
  );
  const groups = Map.groupBy(records, ({ user, program }) => JSON.stringify([user, program]));
  const rows = [...groups.values()].sort((a, b) =>
    lastSeen(latestRecord(b)) - lastSeen(latestRecord(a))
  );
  if (!rows.length) return null;
  return [
    h("h3", "Last seen on its GPUs"),
    table("Programs", rows.slice(0, MAX_PROGRAMS), {
      Owner: ([{ user }]) => user,
      Program: ([{ program }]) => program && h("code", program),
      GPUs: (records) =>
        [...new Set(records.map(({ id }) => numbers.get(id) ?? "removed"))].sort().join(", "),
      "First seen": (records) => timeOf(earliestRecord(records), "first_seen"),
      "Last seen": (records) => timeOf(latestRecord(records), "last_seen"),
      "Most memory": (records) =>
        memory(Math.max(...records.map((record) => record.memory_mib ?? -Infinity))),
    }, { numeric: ["Most memory"] }),
  ];
}

/** @param {ProcessRecord} record */
const firstSeen = (record) => Date.parse(record.first_seen ?? record.at);
/** @param {ProcessRecord} record */
const lastSeen = (record) => Date.parse(record.last_seen ?? record.until);
/** @param {ProcessRecord[]} records */
const earliestRecord = (records) => records.reduce((a, b) => (firstSeen(b) < firstSeen(a) ? b : a));
/** @param {ProcessRecord[]} records */
const latestRecord = (records) => records.reduce((a, b) => (lastSeen(b) > lastSeen(a) ? b : a));

/**
 * Format when a process was seen, or the sample's period if the exact time was not stored.
 *
 * @param {ProcessRecord} record
 * @param {"first_seen" | "last_seen"} key
 */
function timeOf(record, key) {
  const time = record[key];
  return time ? formatTime(time) : `within ${formatPeriod(record.at, record.until)}`;
}

/**
 * @param {string} start
 * @param {string} end
 */
function periodOf(start, end) {
  return formatTime(start) === formatTime(end) ? formatTime(start) : formatPeriod(start, end);
}
