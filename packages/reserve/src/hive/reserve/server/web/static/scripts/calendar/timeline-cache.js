// What is on the nodes in one period. It is fetched for the nodes in sight, so that neither the
// size of the fleet nor the number of bookings decides how soon the calendar can be used.
import { getAll } from "../api.js";
import { loadEntries } from "./entries.js";

export class Schedule {
  #nodes = new Map();
  #states = new Map();
  #wanted = [];
  #version = 0;
  #loading = false;
  #failed = false;

  /** `onchange` is told the nodes that have news, and `onoutcome` the error of each load or null. */
  constructor(period, { onchange, onoutcome }) {
    Object.assign(this, { period, onchange, onoutcome });
  }

  /** Undefined until they have come. Each has only this node's GPUs. */
  entriesOf(nodeId) {
    return this.#nodes.get(nodeId)?.entries;
  }

  /** The watcher's last reading. */
  stateOf(nodeId) {
    return this.#states.get(nodeId);
  }

  entriesOn(gpus) {
    return [...new Set(gpus.map((gpu) => gpu.node_id))].flatMap((id) => this.entriesOf(id) ?? []);
  }

  /** The last is drawn on top. */
  entryAt(gpu, start, end = start + 1) {
    return this.entriesOf(gpu.node_id)?.findLast((one) =>
      one.start < end && start < one.end && one.gpus.some(({ id }) => id === gpu.id)
    );
  }

  /** As far as its nodes have been loaded. */
  gpusOf(booking) {
    const entries = [...this.#nodes.values()].flatMap((node) => node.entries);
    return entries.filter((one) => one.booking === booking).flatMap((one) => one.gpus);
  }

  want(nodes) {
    this.#wanted = nodes;
    this.#load();
  }

  /** What is known stays until the news has come. */
  refresh() {
    this.#version += 1;
    this.#failed = false;
    return this.#load();
  }

  async #load() {
    const version = this.#version;
    const nodes = this.#wanted.filter(({ id }) => this.#nodes.get(id)?.version !== version);
    if (this.#loading || this.#failed || !nodes.length) return;
    this.#loading = true;
    const found = await loadEntries(nodes, this.period).catch((error) => error);
    this.#loading = false;
    this.#failed = found instanceof Error;
    this.onoutcome(this.#failed ? found : null);
    if (this.#failed) return;
    for (const { id } of nodes) this.#nodes.set(id, { version, entries: onNode(id, found) });
    this.onchange(nodes);
    this.#read(nodes);
    await this.#load();
  }

  /** The calendar is of use without readings, so it neither waits for them nor misses them. */
  async #read(nodes) {
    const states = await getAll("readings", { on: nodes.map((node) => node.name) }).catch(() => []);
    for (const { id } of nodes) this.#states.set(id, states.find((state) => state.id === id));
    this.onchange(nodes);
  }
}

function onNode(nodeId, entries) {
  const isHere = (gpu) => gpu.node_id === nodeId;
  return entries
    .filter((one) => one.gpus.some(isHere))
    .map((one) => ({ ...one, gpus: one.gpus.filter(isHere) }));
}
