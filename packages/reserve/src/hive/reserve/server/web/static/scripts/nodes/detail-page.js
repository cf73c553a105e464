// The page of one node, with its GPUs, their processes and its history.
import { get } from "../api.js";
import { link } from "../router.js";
import { formatTime } from "../time/format.js";
import { h } from "../ui/dom.js";
import { liveView } from "../ui/live.js";
import { card, factList, heading, meter, notice, simulatedBadge } from "../ui/components.js";
import { table } from "../ui/tables.js";
import { gpuNumber, measure, memory, number } from "../format.js";
import { history } from "./history.js";
import { describeAvailability, ownerOf, statusBadge, warnings } from "./status.js";

/** @import { Availability, Device, GpuProcess, NodeReading, NodeState } from "../api-types.ts" */
/** @import { Child } from "../types.ts" */
/** @import { Columns } from "../ui/tables.js" */

const REFRESH_MS = 5000;

/**
 * Build the page of the node with this name.
 *
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function nodePage(name, signal) {
  async function load() {
    const [readings, { devices: gpus }] = await Promise.all([
      get("readings", { on: [name] }),
      get("availability", { on: [name] }),
    ]);
    return { ...readings.items[0], gpus };
  }
  const calendar = h("a.button", { href: link(["calendar"], { node: name }) }, "Book on it");
  const title = [h("a.muted", { href: "#/nodes" }, "Nodes"), h("span.muted", " / "), name];
  const status = liveView({ load, render, every: REFRESH_MS, signal });
  return h("div.page", heading(title, calendar), status.element, history(name, signal));
}

/** @param {NodeState & { gpus: Availability[] }} state */
function render({ reading, stale, error, gpus }) {
  const simulated = simulatedBadge(gpus.some((row) => row.simulated));
  const current = stale ? null : reading;
  const devices = current?.devices ?? [];
  return [
    current
      ? h("section.card", machineFacts(current))
      : notice("warn", h("p", describeStaleness(reading), " ", error)),
    card(
      ["GPUs ", simulated],
      gpus.length ? gpuTable(gpus, devices) : h("p.muted", "No GPU has been seen on this node."),
      warnings(gpus),
    ),
    current && card("Processes", processTable(devices)),
  ];
}

/** @param {NodeReading | null} reading */
function describeStaleness(reading) {
  if (!reading) return "This node has not answered yet.";
  const time = formatTime(reading.taken_at);
  return `The last reading, from ${time}, is stale, so what runs on this node is unknown.`;
}

/** @param {NodeReading} reading */
function machineFacts(reading) {
  /** @type {(used: number | null, total: number | null) => Child} */
  const usageMeter = (used, total) => meter(used, total, `${memory(used)} of ${memory(total)}`);
  return factList({
    Load: meter(
      reading.load,
      reading.cpus,
      `${number(reading.load, 1)} on ${number(reading.cpus)} CPUs`,
    ),
    Memory: usageMeter(reading.memory_used_mib, reading.memory_total_mib),
    Disk: usageMeter(reading.disk_used_mib, reading.disk_total_mib),
    "Read at": formatTime(reading.taken_at),
  });
}

/**
 * @param {Availability[]} gpus
 * @param {Device[]} devices
 */
function gpuTable(gpus, devices) {
  /** @param {Availability} row */
  const deviceOf = (row) => devices.find(({ id }) => id === row.id);
  return table("GPUs", gpus, {
    GPU: (gpu) => [h("b", gpuNumber(gpu)), " ", gpu.model],
    State: (row) => [statusBadge(row.state), " ", describeAvailability(row)],
    Utilisation: ({ utilization_pct: pct }) => meter(pct, 100, measure(pct, "%")),
    Memory: ({ memory_total_mib: total, memory_used_mib: used }) =>
      meter(used, total, `${memory(used)} of ${memory(total)}`),
    Temperature: (row) => measure(deviceOf(row)?.temperature_c, " °C"),
    Power: (row) => measure(deviceOf(row)?.power_w, " W"),
  }, { numeric: ["Temperature", "Power"] });
}

/** @param {Device[]} devices */
function processTable(devices) {
  const rows = devices.flatMap((device) =>
    (device.processes ?? []).map((process) => ({ ...process, device }))
  );
  const unknown = devices.filter((device) => !device.processes).map(gpuNumber);
  const caveat = unknown.length > 0 &&
    h("p.muted", `What runs on GPU ${unknown.join(", ")} is unknown.`);
  if (!rows.length) return caveat || h("p.muted", "Nothing is running on its GPUs.");
  /** @type {Columns<GpuProcess & { device: Device }>} */
  const columns = {
    GPU: (row) => gpuNumber(row.device),
    Owner: ownerOf,
    Command: (row) => row.command && h("code", row.command),
    PID: (row) => row.pid,
    Memory: (row) => memory(row.memory_mib),
  };
  return [table("Processes", rows, columns, { numeric: ["PID", "Memory"] }), caveat];
}
