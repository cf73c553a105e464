// How nodes and GPUs stand, in words. Unknown is never shown as free, nor as zero.
import { formatTime } from "../time/format.js";
import { h } from "../ui/dom.js";
import { badge, notice } from "../ui/components.js";
import { foldGpus } from "../format.js";

export const STATUSES = {
  free: ["free", "good"],
  booked: ["booked", "busy"],
  busy: ["in use, not booked", "warn"],
  maintenance: ["in maintenance", null],
  split: ["split into slices", null],
  broken: ["broken", "bad"],
  unknown: ["unknown", null],
};

export function statusBadge(status) {
  return badge(...STATUSES[status]);
}

export function staleBadge(takenAt) {
  return takenAt ? badge(`stale since ${formatTime(takenAt)}`, "warn") : badge("not read", "bad");
}

export function ownerOf(process) {
  return process.holder ?? (process.container ? "a container" : process.user ?? "an unknown user");
}

export function ownersOn(device) {
  return [...new Set(device.processes.map(ownerOf))].join(", ");
}

/** What the vendor's tool complained of. GPUs with the same warning are named together. */
export function warnings(standing) {
  const warned = standing.map((one) => one.sighting).filter((one) => one.warning);
  return [...Map.groupBy(warned, (one) => one.warning)].map(([warning, alike]) =>
    notice("warn", h("p", `${foldGpus(alike.map((one) => one.gpu))}: ${warning}`))
  );
}

/** Who holds a GPU, and until when it stays as it is. */
export function outlook({ status, holder, maintenance, free_until, sighting }) {
  if (maintenance) return maintenance.reason ?? "";
  if (sighting.error) return sighting.error;
  if (holder) return `${holder.user} until ${formatTime(holder.end)}`;
  if (status === "busy") return sighting.users.join(", ");
  return status === "free" && free_until ? `until ${formatTime(free_until)}` : "";
}
