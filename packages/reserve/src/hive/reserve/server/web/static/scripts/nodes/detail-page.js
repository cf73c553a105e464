// One node: its GPUs, their processes, and its past.
import { get } from "../api.js";
import { link } from "../router.js";
import { formatTime } from "../time/format.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { card, facts, heading, meter, notice, simulatedBadge } from "../ui/components.js";
import { table } from "../ui/tables.js";
import { gpuNumber, measure, memory, number } from "../format.js";
import { history } from "./history.js";
import { outlook, ownerOf, statusBadge, warnings } from "./status.js";

const REFRESH_MS = 5000;

export function nodePage(name, signal) {
  async function load() {
    const [readings, { gpus }] = await Promise.all([
      get("readings", { on: name }),
      get("availability", { on: name }),
    ]);
    return { ...readings.items[0], gpus };
  }
  const calendar = h("a.button", { href: link(["calendar"], { node: name }) }, "Book on it");
  const title = [h("a.muted", { href: "#/nodes" }, "Nodes"), h("span.muted", " / "), name];
  const present = live({ load, render, every: REFRESH_MS, signal });
  return h("div.page", heading(title, calendar), present.element, history(name, signal));
}

function render({ reading, stale, error, gpus }) {
  const simulated = simulatedBadge(gpus.some((one) => one.sighting.gpu.simulated));
  const devices = stale ? [] : reading.devices;
  return [
    stale
      ? notice("warn", h("p", staleness(reading), " ", error))
      : h("section.card", machine(reading)),
    card(
      ["GPUs ", simulated],
      gpus.length ? gpuTable(gpus, devices) : h("p.muted", "None has been seen."),
      warnings(gpus),
    ),
    !stale && card("Processes", processTable(devices)),
  ];
}

function staleness(reading) {
  if (!reading) return "This node has not answered yet.";
  return `Its last reading, from ${
    formatTime(reading.taken_at)
  }, is stale, so what runs on it is unknown.`;
}

function machine(reading) {
  const share = (used, total) => meter(used, total, `${memory(used)} of ${memory(total)}`);
  return facts({
    Load: meter(
      reading.load,
      reading.cpus,
      `${number(reading.load, 1)} on ${number(reading.cpus)} CPUs`,
    ),
    Memory: share(reading.memory_used_mib, reading.memory_total_mib),
    Disk: share(reading.disk_used_mib, reading.disk_total_mib),
    "Read at": formatTime(reading.taken_at),
  });
}

function gpuTable(gpus, devices) {
  const deviceOf = ({ sighting }) => devices.find(({ id }) => id === sighting.gpu.id);
  return table("GPUs", gpus, {
    GPU: ({ sighting: { gpu } }) => [h("b", gpuNumber(gpu)), " ", gpu.model],
    State: (one) => [statusBadge(one.status), " ", outlook(one)],
    Utilisation: ({ sighting: { utilization_pct: pct } }) => meter(pct, 100, measure(pct, "%")),
    Memory: ({ sighting: { gpu, memory_used_mib: used } }) =>
      meter(used, gpu.memory_total_mib, `${memory(used)} of ${memory(gpu.memory_total_mib)}`),
    Temperature: (one) => measure(deviceOf(one)?.temperature_c, " °C"),
    Power: (one) => measure(deviceOf(one)?.power_w, " W"),
  }, { numeric: ["Temperature", "Power"] });
}

function processTable(devices) {
  const rows = devices.flatMap((device) =>
    (device.processes ?? []).map((one) => ({ ...one, device }))
  );
  const unknown = devices.filter((device) => !device.processes).map(gpuNumber);
  const caveat = unknown.length > 0 &&
    h("p.muted", `What runs on GPU ${unknown.join(", ")} is unknown.`);
  if (!rows.length) return caveat || h("p.muted", "Nothing is running on its GPUs.");
  const columns = {
    GPU: (row) => gpuNumber(row.device),
    Owner: ownerOf,
    Command: (row) => row.command && h("code", row.command),
    PID: (row) => row.pid,
    Memory: (row) => memory(row.memory_mib),
  };
  return [table("Processes", rows, columns, { numeric: ["PID", "Memory"] }), caveat];
}
