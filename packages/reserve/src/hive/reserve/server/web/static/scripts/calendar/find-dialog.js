// The dialog that finds the earliest time at which enough GPUs are free.
import { modelOptions } from "../fleet.js";
import { isoOrNull } from "../time/clock.js";
import { isoDuration, parseSeconds } from "../time/durations.js";
import { MomentInput } from "../ui/moment-input.js";
import { formDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import {
  countInput,
  exactInput,
  field,
  fieldRow,
  numberOf,
  rawTextOf,
  select,
  textOf,
} from "../ui/forms.js";
import { findEarliest } from "./drafts.js";

/** @import { FleetNode } from "../api-types.ts" */
/** @import { Draft } from "./drafts.js" */

/**
 * Ask what the user needs, and resolve to the earliest draft, or to a falsy value if they cancel.
 *
 * @param {FleetNode[]} fleet
 * @param {string} model The model to select at first.
 */
export async function findGpus(fleet, model) {
  const start = new MomentInput("start");
  /** @type {Draft | undefined} */
  let draft;
  /** @param {FormData} data */
  async function onsubmit(data) {
    draft = await findEarliest({
      count: numberOf(data, "count"),
      nodes: numberOf(data, "nodes") ?? 1,
      duration: isoDuration(parseSeconds(rawTextOf(data, "duration"))),
      model: textOf(data, "model"),
      start: isoOrNull(start.moment),
    });
  }
  const content = [
    h("p.muted", "This finds the earliest time that fits. Nothing is booked until you say so."),
    fieldRow(
      field("GPUs", countInput("count", 1, { required: true })),
      field(
        "For",
        exactInput("duration", { value: "4h", required: true }),
        "Such as 90m, 4h or 2d.",
      ),
    ),
    fieldRow(
      field("Model", select("model", modelOptions(fleet), model)),
      field(
        "Nodes",
        countInput("nodes", 1, { required: true }),
        "You get that many GPUs on each node.",
      ),
    ),
    field("Not before", start.element, "If this is empty, the search starts now."),
  ];
  return await formDialog({ title: "Find GPUs", content, action: "Find", onsubmit }) && draft;
}
