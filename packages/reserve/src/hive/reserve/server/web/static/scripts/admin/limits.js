// The admin tab for limits, which say how long a booking may last and how far ahead it may be.
import { isoDuration, parseSeconds, secondsAsText, secondsOf } from "../time/durations.js";
import { exactInput, field, fieldRow, rawTextOf } from "../ui/forms.js";
import { audienceFields, describeAudience, readAudience } from "./audience.js";
import { resourceTab } from "./resource-tab.js";

/** @import { Limit, ResourceFields } from "../api-types.ts" */
/** @import { Maybe } from "../types.ts" */

/** @param {Maybe<string>} duration */
const durationText = (duration) => secondsAsText(secondsOf(duration));

/**
 * Build the tab that lists, adds, edits and removes limits.
 *
 * @param {AbortSignal} signal
 */
export function limitsTab(signal) {
  return resourceTab({
    noun: "limit",
    description:
      "A booking must meet all its user's limits. Tightening a limit cancels no booking.",
    emptyText: "A booking may be as long, and as far ahead, as its user likes.",
    columns: () => ({
      For: describeAudience,
      "Longest booking": (limit) => durationText(limit.max_duration) || null,
      "Furthest ahead": (limit) => durationText(limit.max_ahead) || null,
    }),
    editor: (old, context) => ({ fields: [audienceFields(old, context), fields(old)], read }),
  }, signal);
}

/** @param {Limit | null} old */
function fields(old) {
  return fieldRow(
    field(
      "Longest booking",
      exactInput("longest", { value: durationText(old?.max_duration) }),
      "Such as 12h or 3d.",
    ),
    field(
      "Furthest ahead",
      exactInput("ahead", { value: durationText(old?.max_ahead) }),
      "Such as 2w.",
    ),
  );
}

/**
 * @param {FormData} data
 * @returns {ResourceFields["limit"]}
 */
function read(data) {
  return {
    audience: readAudience(data),
    max_duration: isoDuration(parseSeconds(rawTextOf(data, "longest"))),
    max_ahead: isoDuration(parseSeconds(rawTextOf(data, "ahead"))),
  };
}
