// Loads the calendar's entries: the bookings and closures that make GPUs unavailable.
import { get } from "../api.js";
import { DAY, iso } from "../time/clock.js";

/** @import { FleetNode, Gpu } from "../api-types.ts" */
/** @import { Interval } from "../types.ts" */

/**
 * A booking, or a time in which GPUs are closed. Only a closure has a `reason`.
 *
 * @typedef {object} Entry
 * @property {Gpu[]} gpus
 * @property {number} start
 * @property {number} end Infinity if it has no end.
 * @property {number} [booking]
 * @property {number} [version]
 * @property {string} [user]
 * @property {string | null} [title]
 * @property {string} [reason]
 */

const MAX_PERIOD = 32 * DAY;
const MAX_NODES_IN_QUERY = 50;

/**
 * Fetch the entries on these nodes, for at most the first 32 days of an interval.
 *
 * @param {FleetNode[]} nodes
 * @param {Interval} interval
 * @returns {Promise<Entry[]>}
 */
export async function loadEntries(nodes, { start, end }) {
  const timeline = await get("timeline", {
    start: iso(start),
    end: iso(Math.min(end, start + MAX_PERIOD)),
    node: nodes.length <= MAX_NODES_IN_QUERY ? nodes.map((node) => node.id) : undefined,
  });
  /** @param {{ start: number, end: number | null, gpus: number[] }} span In seconds, and by index. */
  const areaOf = (span) => ({
    start: Math.floor(span.start * 1000),
    end: Math.floor((span.end ?? Infinity) * 1000),
    gpus: span.gpus.map((index) => timeline.gpus[index]),
  });
  const maintenance = timeline.closures.map((closure) => ({
    ...areaOf(closure),
    reason: closure.reason ? `Maintenance: ${closure.reason}` : "Maintenance",
  }));
  const bookings = timeline.spans.map((span) => {
    const { booking, version, user, title } = span;
    return { ...areaOf(span), booking, version, user, title };
  });
  return [...nodes.flatMap(nodeClosures), ...maintenance, ...bookings];
}

/**
 * Return the closures that follow from a node itself: split GPUs, and its expiry.
 *
 * @param {FleetNode} node
 * @returns {Entry[]}
 */
function nodeClosures({ gpus, expires_at }) {
  const closures = [];
  const split = gpus.filter((gpu) => gpus.some((other) => other.parent === gpu.id));
  if (split.length) {
    closures.push({ reason: "Split into MIG slices", gpus: split, start: 0, end: Infinity });
  }
  if (expires_at) {
    closures.push({
      reason: "The node expires",
      gpus,
      start: Date.parse(expires_at),
      end: Infinity,
    });
  }
  return closures;
}

/**
 * Name an entry by its user and title, or by the reason for the closure.
 *
 * @param {Entry} entry
 */
export function describeEntry({ user, title, reason }) {
  return reason ?? (title ? `${user}: ${title}` : user);
}
