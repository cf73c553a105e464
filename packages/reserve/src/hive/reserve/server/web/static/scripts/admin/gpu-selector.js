// Which GPUs a grant or maintenance is about. They are typed as selectors, and kept as ids.
import { get } from "../api.js";
import { loadFleet } from "../fleet.js";
import { exactInput, field } from "../ui/forms.js";
import { foldGpus } from "../format.js";

export async function loadHardware() {
  return { fleet: await loadFleet({ retired: true }) };
}

export function describeHardware({ everything, nodes, devices }, fleet) {
  if (everything) return "all";
  const names = nodes.map((id) => fleet.find((node) => node.id === id)?.name ?? id);
  const others = fleet.filter((node) => !nodes.includes(node.id)).flatMap((node) => node.gpus);
  const gpus = foldGpus(others.filter((gpu) => devices.includes(gpu.id)));
  return [...names, gpus].filter(Boolean).join(",") || "GPUs that are gone";
}

/** `read()` gives back the old ids if the text is untouched, since names may have moved. */
export function hardwareEditor(old, fleet) {
  const value = old && describeHardware(old, fleet);
  const control = exactInput("on", { value, required: true });
  return {
    field: field("GPUs", control, "Such as gpu[01-04], gpu01/[0-3], @a100 or all."),
    read: () => (control.value === value ? old : get("hardware", { on: control.value })),
  };
}
