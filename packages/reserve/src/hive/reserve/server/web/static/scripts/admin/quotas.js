// The admin tab for quotas, which cap the GPUs held at once and the GPU-hours in a week.
import { zone } from "../time/clock.js";
import { checkbox, countInput, field, fieldRow, numberOf, textOf, zoneInput } from "../ui/forms.js";
import { number } from "../format.js";
import { audienceFields, describeAudience, readAudience } from "./audience.js";
import { resourceTab } from "./resource-tab.js";

/** @import { Quota, ResourceFields } from "../api-types.ts" */

/**
 * Build the tab that lists, adds, edits and removes quotas.
 *
 * @param {AbortSignal} signal
 */
export function quotasTab(signal) {
  return resourceTab({
    noun: "quota",
    description:
      "A booking must meet all its user's quotas. Tightening a quota cancels no booking.",
    emptyText: "Anyone may book as many GPUs and hours as are free.",
    columns: () => ({
      For: describeAudience,
      "GPUs at once": (quota) => quota.gpus,
      "GPU-hours a week": (quota) => number(quota.gpu_hours, 2),
      Counted: (quota) =>
        (quota.pooled ? "together" : "for each") +
        (quota.exempt_same_day ? ", except same-day bookings" : ""),
    }),
    editor: (old, context) => ({ fields: [audienceFields(old, context), fields(old)], read }),
  }, signal);
}

/** @param {Quota | null} old */
function fields(old) {
  return [
    fieldRow(
      field("GPUs at once", countInput("gpus", old?.gpus, { min: 0 })),
      field("GPU-hours a week", countInput("gpu_hours", old?.gpu_hours, { min: 0, step: "any" })),
    ),
    checkbox("pooled", "These users share one allowance", old?.pooled),
    checkbox(
      "exempt",
      "Leave out bookings of up to 24 hours that start on the day they are made",
      old?.exempt_same_day,
    ),
    field(
      "Zone",
      zoneInput("zone", old?.zone ?? zone),
      "The quota's days and weeks follow this time zone.",
    ),
  ];
}

/**
 * @param {FormData} data
 * @returns {ResourceFields["quota"]}
 */
function read(data) {
  return {
    audience: readAudience(data),
    gpus: numberOf(data, "gpus"),
    gpu_hours: numberOf(data, "gpu_hours"),
    pooled: data.has("pooled"),
    exempt_same_day: data.has("exempt"),
    zone: textOf(data, "zone") ?? "",
  };
}
