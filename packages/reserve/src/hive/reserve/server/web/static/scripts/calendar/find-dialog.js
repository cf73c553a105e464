// "Find me N GPUs for H hours."
import { modelOptions } from "../fleet.js";
import { iso } from "../time/clock.js";
import { MomentInput, parseSeconds } from "../time/durations.js";
import { formDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { countInput, exactInput, field, numberOf, pair, select, textOf } from "../ui/forms.js";
import { findEarliest } from "./drafts.js";

/** Resolves to the draft of the earliest window, or to nothing if the user gives up. */
export async function findGpus(fleet, model) {
  const start = new MomentInput("start");
  let found;
  async function onsubmit(data) {
    found = await findEarliest({
      count: numberOf(data, "count"),
      nodes: numberOf(data, "nodes"),
      duration: parseSeconds(data.get("duration")),
      model: textOf(data, "model"),
      start: iso(start.moment),
    });
  }
  const content = [
    h("p.muted", "This finds the earliest time that fits. Nothing is booked until you say so."),
    pair(
      field("GPUs", countInput("count", 1, { required: true })),
      field(
        "For",
        exactInput("duration", { value: "4h", required: true }),
        "Such as 90m, 4h or 2d.",
      ),
    ),
    pair(
      field("Model", select("model", modelOptions(fleet), model)),
      field("Nodes", countInput("nodes", 1, { required: true }), "That many GPUs on each."),
    ),
    field("Not before", start.element, "Leave it empty for now."),
  ];
  return await formDialog({ title: "Find GPUs", content, action: "Find", onsubmit }) && found;
}
