// Describes the state of nodes and GPUs. An unknown state is never shown as free or as zero.
import { formatTime } from "../time/format.js";
import { h } from "../ui/dom.js";
import { badge, notice } from "../ui/components.js";
import { foldGpus } from "../format.js";

/** @import { Availability, GpuProcess } from "../api-types.ts" */
/** @import { Maybe, Tone } from "../types.ts" */

/**
 * The label and the tone of each status that a GPU can have.
 *
 * @type {Record<Availability["state"], [label: string, tone: Tone | null]>}
 */
export const STATUSES = {
  free: ["free", "good"],
  booked: ["booked", "busy"],
  busy: ["in use, not booked", "warn"],
  maintenance: ["in maintenance", null],
  split: ["split into slices", null],
  broken: ["broken", "bad"],
  unknown: ["unknown", null],
};

/**
 * Build the badge for a GPU's status.
 *
 * @param {Availability["state"]} status
 */
export function statusBadge(status) {
  return badge(...STATUSES[status]);
}

/**
 * Build the badge for a node whose last reading is old, or that was never read.
 *
 * @param {Maybe<string>} takenAt
 */
export function staleBadge(takenAt) {
  return takenAt ? badge(`stale since ${formatTime(takenAt)}`, "warn") : badge("not read", "bad");
}

/**
 * Name the user to whom a process belongs, as far as that is known.
 *
 * @param {GpuProcess} process
 */
export function ownerOf(process) {
  return process.holder ?? (process.container ? "a container" : process.user ?? "an unknown user");
}

/**
 * List the distinct owners of some processes.
 *
 * @param {GpuProcess[]} processes
 */
export function ownersOf(processes) {
  return [...new Set(processes.map(ownerOf))].join(", ");
}

/**
 * Build a notice for each warning from the vendor's tool, naming the GPUs that have it.
 *
 * @param {Availability[]} gpus
 */
export function warnings(gpus) {
  const warned = gpus.filter((gpu) => gpu.warning);
  return [...Map.groupBy(warned, (gpu) => gpu.warning)].map(([warning, group]) =>
    notice("warn", h("p", `${foldGpus(group)}: ${warning}`))
  );
}

/**
 * Describe who holds a GPU or why it is unavailable, and until when.
 *
 * @param {Availability} availability
 */
export function describeAvailability({ state, holder, maintenance, free_until, error, users }) {
  if (maintenance) return maintenance.reason ?? "";
  if (error) return error;
  if (holder) return `${holder.user} until ${formatTime(holder.end)}`;
  if (state === "busy") return users?.join(", ") ?? "";
  return state === "free" && free_until ? `until ${formatTime(free_until)}` : "";
}
