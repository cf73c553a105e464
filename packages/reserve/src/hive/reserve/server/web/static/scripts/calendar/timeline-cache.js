// Caches the entries and readings of one period. It fetches only the nodes in view, so the calendar
// opens quickly however many nodes and bookings there are.
import { getAll } from "../api.js";
import { loadEntries } from "./entries.js";
import { asError } from "../values.js";

/** @import { FleetNode, Gpu, NodeState } from "../api-types.ts" */
/** @import { Entry } from "./entries.js" */
/** @import { Period } from "./period.js" */

/** The entries and the latest readings of the nodes that have been in view. */
export class TimelineCache {
  /** @type {Map<string, { version: number, entries: Entry[] }>} */
  #nodes = new Map();
  /** @type {Map<string, NodeState | undefined>} */
  #states = new Map();
  /** @type {FleetNode[]} */
  #visible = [];
  #version = 0;
  #loading = false;
  #failed = false;

  /**
   * @param {Period} period
   * @param {object} callbacks
   * @param {(nodes: FleetNode[]) => void} callbacks.onchange Called with the nodes that have new
   *   data.
   * @param {(error: Error | null) => void} callbacks.onload Called after each load, with its error
   *   if any.
   */
  constructor(period, { onchange, onload }) {
    this.period = period;
    this.onchange = onchange;
    this.onload = onload;
  }

  /**
   * Return a node's entries, each with only that node's GPUs, or undefined until they are loaded.
   *
   * @param {string} nodeId
   */
  entriesOf(nodeId) {
    return this.#nodes.get(nodeId)?.entries;
  }

  /**
   * Return the watcher's latest reading of a node, if it has been loaded.
   *
   * @param {string} nodeId
   */
  stateOf(nodeId) {
    return this.#states.get(nodeId);
  }

  /**
   * Return the loaded entries of all nodes that these GPUs belong to.
   *
   * @param {Gpu[]} gpus
   */
  entriesOn(gpus) {
    return [...new Set(gpus.map((gpu) => gpu.node_id))].flatMap((id) => this.entriesOf(id) ?? []);
  }

  /**
   * Return the entry on a GPU at a moment or in an interval. Of several, it is the one drawn on
   * top.
   *
   * @param {Gpu} gpu
   * @param {number} start
   * @param {number} [end]
   */
  entryAt(gpu, start, end = start + 1) {
    return this.entriesOf(gpu.node_id)?.findLast((entry) =>
      entry.start < end && start < entry.end && entry.gpus.some(({ id }) => id === gpu.id)
    );
  }

  /**
   * Return a booking's GPUs on the nodes that have been loaded.
   *
   * @param {number} booking
   */
  gpusOf(booking) {
    const entries = [...this.#nodes.values()].flatMap((node) => node.entries);
    return entries.filter((entry) => entry.booking === booking).flatMap((entry) => entry.gpus);
  }

  /**
   * Record which nodes are in view, and load those that are missing or out of date.
   *
   * @param {FleetNode[]} nodes
   */
  setVisibleNodes(nodes) {
    this.#visible = nodes;
    this.#load();
  }

  /** Reload the nodes in view. The old entries stay until the new ones have arrived. */
  refresh() {
    this.#version += 1;
    this.#failed = false;
    return this.#load();
  }

  /** @returns {Promise<void>} */
  async #load() {
    const version = this.#version;
    const nodes = this.#visible.filter(({ id }) => this.#nodes.get(id)?.version !== version);
    if (this.#loading || this.#failed || !nodes.length) return;
    this.#loading = true;
    const entries = await loadEntries(nodes, this.period).catch(asError);
    this.#loading = false;
    if (entries instanceof Error) {
      this.#failed = true;
      this.onload(entries);
      return;
    }
    this.#failed = false;
    this.onload(null);
    for (const { id } of nodes) {
      this.#nodes.set(id, { version, entries: entriesOnNode(id, entries) });
    }
    this.onchange(nodes);
    this.#loadReadings(nodes);
    await this.#load();
  }

  /**
   * Load the nodes' readings. The calendar works without them, so a failure is ignored.
   *
   * @param {FleetNode[]} nodes
   */
  async #loadReadings(nodes) {
    const states = await getAll("readings", { on: nodes.map((node) => node.name) }).catch(() => []);
    for (const { id } of nodes) this.#states.set(id, states.find((state) => state.id === id));
    this.onchange(nodes);
  }
}

/**
 * @param {string} nodeId
 * @param {Entry[]} entries
 */
function entriesOnNode(nodeId, entries) {
  /** @param {Gpu} gpu */
  const isHere = (gpu) => gpu.node_id === nodeId;
  return entries
    .filter((entry) => entry.gpus.some(isHere))
    .map((entry) => ({ ...entry, gpus: entry.gpus.filter(isHere) }));
}
