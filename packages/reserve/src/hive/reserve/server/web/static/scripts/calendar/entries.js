// Whatever keeps GPUs from being booked: each entry has `gpus`, a `start` and an `end`, and either
// a `booking` with its `user` and `title`, or the `reason` why they are closed.
import { get } from "../api.js";
import { DAY, iso } from "../time/clock.js";

const LONGEST_PERIOD = 32 * DAY;
const MOST_NODES_NAMED = 50;

/** Those on these nodes, in the first 32 days from `start`. */
export async function loadEntries(nodes, { start, end }) {
  const timeline = await get("timeline", {
    start: iso(start),
    end: iso(Math.min(end, start + LONGEST_PERIOD)),
    node: nodes.length <= MOST_NODES_NAMED ? nodes.map((node) => node.id) : null,
  });
  const entry = (one) => ({
    ...one,
    start: Math.floor(one.start * 1000),
    end: Math.floor((one.end ?? Infinity) * 1000),
    gpus: one.gpus.map((n) => timeline.gpus[n]),
  });
  const maintenance = (one) => ({
    ...entry(one),
    reason: one.reason ? `Maintenance: ${one.reason}` : "Maintenance",
  });
  return [
    ...nodes.flatMap(ownLimits),
    ...timeline.closures.map(maintenance),
    ...timeline.spans.map(entry),
  ];
}

function ownLimits({ gpus, expires_at }) {
  const split = gpus.filter((gpu) => gpus.some((other) => other.parent === gpu.id));
  return [
    split.length && { reason: "Split into MIG slices", gpus: split, start: 0, end: Infinity },
    expires_at &&
    { reason: "The node expires", gpus, start: Date.parse(expires_at), end: Infinity },
  ].filter(Boolean);
}

export function describeEntry({ user, title, reason }) {
  return reason ?? (title ? `${user}: ${title}` : user);
}
