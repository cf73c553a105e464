// The admin tab for grants, which say who may book which GPUs, and when.
import { isoOrNull } from "../time/clock.js";
import { formatTime } from "../time/format.js";
import { MomentInput } from "../ui/moment-input.js";
import { h } from "../ui/dom.js";
import { field, fieldRow } from "../ui/forms.js";
import { notice } from "../ui/components.js";
import { audienceFields, describeAudience, readAudience } from "./audience.js";
import { resourceTab } from "./resource-tab.js";
import { describeHardware, hardwareEditor, loadHardware } from "./gpu-selector.js";
import { describeHours, hoursEditor } from "./hours.js";

/** @import { FleetNode, Grant, ResourceFields, Rules } from "../api-types.ts" */
/** @import { ResourceEditor } from "./resource-tab.js" */

const EVERYTHING = { everything: true, nodes: [], devices: [] };

/**
 * Build the tab that lists, adds, edits and removes grants.
 *
 * @param {AbortSignal} signal
 */
export function grantsTab(signal) {
  return resourceTab({
    noun: "grant",
    description: "Once there is any grant, a booking must lie within its holder's grants.",
    emptyText: "Everyone may book every GPU at any time.",
    load: loadHardware,
    columns: ({ fleet }) => ({
      For: describeAudience,
      GPUs: (grant) => describeHardware(grant.hardware, fleet),
      Valid: describeValidity,
      Hours: (
        { hours },
      ) => (hours.length ? hours.map((period) => h("div", describeHours(period))) : "Any"),
    }),
    editor,
  }, signal);
}

/** @param {Grant} grant */
function describeValidity({ start, end }) {
  const parts = [start && `from ${formatTime(start)}`, end && `until ${formatTime(end)}`];
  return parts.filter(Boolean).join(" ") || "Always";
}

/**
 * @param {Grant | null} old
 * @param {Rules & { fleet: FleetNode[] }} context
 * @returns {ResourceEditor<"grant">}
 */
function editor(old, context) {
  const hardware = hardwareEditor(old?.hardware ?? EVERYTHING, context.fleet);
  const hours = hoursEditor(old?.hours ?? []);
  const [start, end] = [new MomentInput("start", old?.start), new MomentInput("end", old?.end)];
  return {
    fields: [
      !context.grants.length &&
      notice("warn", "Once a grant exists, users can book only what a grant allows."),
      audienceFields(old, context),
      hardware.field,
      fieldRow(field("Valid from", start.element), field("Valid until", end.element)),
      hours.field,
    ],
    /** @returns {Promise<ResourceFields["grant"]>} */
    read: async (data) => ({
      audience: readAudience(data),
      hardware: await hardware.read(),
      start: isoOrNull(start.moment),
      end: isoOrNull(end.moment),
      hours: hours.read(),
    }),
  };
}
