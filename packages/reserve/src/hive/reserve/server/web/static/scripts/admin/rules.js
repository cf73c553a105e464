// Grants: who may book which GPUs, and when.
import { iso } from "../time/clock.js";
import { formatTime } from "../time/format.js";
import { MomentInput } from "../time/durations.js";
import { h } from "../ui/dom.js";
import { field, pair } from "../ui/forms.js";
import { notice } from "../ui/components.js";
import { audienceFields, describeAudience, readAudience } from "./audience.js";
import { collection } from "./resource-tab.js";
import { describeHardware, hardwareEditor, loadHardware } from "./gpu-selector.js";
import { describeHours, hoursEditor } from "./hours.js";

const EVERYTHING = { everything: true, nodes: [], devices: [] };

export function grantsTab(signal) {
  return collection({
    noun: "grant",
    about: "Once there is any grant, a booking must lie within its holder's grants.",
    none: "Everyone may book every GPU at any time.",
    load: loadHardware,
    columns: ({ fleet }) => ({
      For: describeAudience,
      GPUs: (grant) => describeHardware(grant.hardware, fleet),
      Valid: validity,
      Hours: (
        { hours },
      ) => (hours.length ? hours.map((one) => h("div", describeHours(one))) : "Any"),
    }),
    editor,
  }, signal);
}

function validity({ start, end }) {
  const parts = [start && `from ${formatTime(start)}`, end && `until ${formatTime(end)}`];
  return parts.filter(Boolean).join(" ") || "Always";
}

function editor(old, known) {
  const hardware = hardwareEditor(old?.hardware ?? EVERYTHING, known.fleet);
  const hours = hoursEditor(old?.hours ?? []);
  const [start, end] = [new MomentInput("start", old?.start), new MomentInput("end", old?.end)];
  return {
    fields: [
      !known.grants.length &&
      notice("warn", "The first grant closes everything that it does not allow."),
      audienceFields(old, known),
      hardware.field,
      pair(field("Valid from", start.element), field("Valid until", end.element)),
      hours.field,
    ],
    read: async (data) => ({
      audience: readAudience(data),
      hardware: await hardware.read(),
      start: iso(start.moment),
      end: iso(end.moment),
      hours: hours.read(),
    }),
  };
}
