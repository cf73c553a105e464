// Shows and edits the GPUs that a grant or maintenance covers. They are typed as selectors and
// stored as ids.
import { get } from "../api.js";
import { loadFleet } from "../fleet.js";
import { exactInput, field } from "../ui/forms.js";
import { foldGpus } from "../format.js";

/** @import { FleetNode, Hardware } from "../api-types.ts" */

/** Fetch all nodes, including the retired ones that a rule may still name. */
export async function loadHardware() {
  return { fleet: await loadFleet({ retired: true }) };
}

/**
 * Return the selector for stored node and GPU ids.
 *
 * @param {Hardware} hardware
 * @param {FleetNode[]} fleet
 */
export function describeHardware({ everything, nodes, devices }, fleet) {
  if (everything) return "all";
  const names = nodes.map((id) => fleet.find((node) => node.id === id)?.name ?? id);
  const otherGpus = fleet.filter((node) => !nodes.includes(node.id)).flatMap((node) => node.gpus);
  const gpus = foldGpus(otherGpus.filter((gpu) => devices.includes(gpu.id)));
  return [...names, gpus].filter(Boolean).join(",") || "GPUs that no longer exist";
}

/**
 * Build the field for a selector, with a `read` function that resolves it to ids.
 *
 * If the text is unchanged, `read` returns the old ids, because a name may since have passed to
 * another node.
 *
 * @param {Hardware | null} old
 * @param {FleetNode[]} fleet
 */
export function hardwareEditor(old, fleet) {
  const value = old && describeHardware(old, fleet);
  const control = exactInput("on", { value, required: true });
  return {
    field: field("GPUs", control, "Such as gpu[01-04], gpu01/[0-3], @a100 or all."),
    read: () => old && control.value === value ? old : get("hardware", { on: [control.value] }),
  };
}
