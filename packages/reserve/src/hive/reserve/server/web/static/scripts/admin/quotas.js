// Quotas: how many GPUs at once, and GPU-hours a week.
import { zone } from "../time/clock.js";
import { checkbox, countInput, field, numberOf, pair, textOf, zoneInput } from "../ui/forms.js";
import { number } from "../format.js";
import { audienceFields, describeAudience, readAudience } from "./audience.js";
import { collection } from "./resource-tab.js";

export function quotasTab(signal) {
  return collection({
    noun: "quota",
    about: "Every quota that applies to someone must hold. Tightening one cancels nothing.",
    none: "Anyone may book as many GPUs and hours as are free.",
    columns: () => ({
      For: describeAudience,
      "GPUs at once": (quota) => quota.gpus,
      "GPU-hours a week": (quota) => number(quota.gpu_hours, 2),
      Counted: (quota) =>
        (quota.pooled ? "together" : "for each") +
        (quota.exempt_same_day ? ", except same-day bookings" : ""),
    }),
    editor: (old, known) => ({ fields: [audienceFields(old, known), fields(old)], read }),
  }, signal);
}

function fields(old) {
  return [
    pair(
      field("GPUs at once", countInput("gpus", old?.gpus, { min: 0 })),
      field("GPU-hours a week", countInput("gpu_hours", old?.gpu_hours, { min: 0, step: "any" })),
    ),
    checkbox("pooled", "They share one allowance", old?.pooled),
    checkbox(
      "exempt",
      "Leave out bookings of up to 24 hours that start on the day they are made",
      old?.exempt_same_day,
    ),
    field("Zone", zoneInput("zone", old?.zone ?? zone), "Where its days and weeks begin."),
  ];
}

function read(data) {
  return {
    audience: readAudience(data),
    gpus: numberOf(data, "gpus"),
    gpu_hours: numberOf(data, "gpu_hours"),
    pooled: data.has("pooled"),
    exempt_same_day: data.has("exempt"),
    zone: textOf(data, "zone"),
  };
}
