// Limits: how long a booking may be, and how far ahead.
import { parseSeconds, secondsAsText, secondsOf } from "../time/durations.js";
import { exactInput, field, pair } from "../ui/forms.js";
import { audienceFields, describeAudience, readAudience } from "./audience.js";
import { collection } from "./resource-tab.js";

/** The server gives a duration as text, and this form as seconds. */
const text = (duration) =>
  secondsAsText(Number.isFinite(duration) ? duration : secondsOf(duration));

export function limitsTab(signal) {
  return collection({
    noun: "limit",
    about: "Every limit that applies to someone must hold. Tightening one cancels nothing.",
    none: "A booking may be as long, and as far ahead, as its user likes.",
    columns: () => ({
      For: describeAudience,
      "Longest booking": (limit) => text(limit.max_duration) || null,
      "Furthest ahead": (limit) => text(limit.max_ahead) || null,
    }),
    editor: (old, known) => ({ fields: [audienceFields(old, known), fields(old)], read }),
  }, signal);
}

function fields(old) {
  return pair(
    field(
      "Longest booking",
      exactInput("longest", { value: text(old?.max_duration) }),
      "Such as 12h or 3d.",
    ),
    field("Furthest ahead", exactInput("ahead", { value: text(old?.max_ahead) }), "Such as 2w."),
  );
}

function read(data) {
  return {
    audience: readAudience(data),
    max_duration: parseSeconds(data.get("longest")),
    max_ahead: parseSeconds(data.get("ahead")),
  };
}
