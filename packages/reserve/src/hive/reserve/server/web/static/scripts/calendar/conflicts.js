// Explains what a draft conflicts with, and offers ways around it.

import { now } from "../time/clock.js";
import { formatPeriod, formatTime } from "../time/format.js";
import { h } from "../ui/dom.js";
import { button, notice } from "../ui/components.js";
import { foldGpus, gpuName, plural } from "../format.js";
import { findEarliest, startOf, without } from "./drafts.js";
import { isoDuration } from "../time/durations.js";

/** @import { DraftFix } from "./booking-form.js" */
/** @import { Draft } from "./drafts.js" */
/** @import { Entry } from "./entries.js" */

const MAX_LISTED = 3;

/**
 * Build a notice that lists a draft's conflicts, with a button for each way around them.
 *
 * @param {Draft} draft
 * @param {Entry[]} conflicts
 * @param {(fix: DraftFix) => void} onfix Called with the fix that the user chooses.
 */
export function explainConflicts(draft, conflicts, onfix) {
  const more = conflicts.length - MAX_LISTED;
  const buttons = suggestFixes(draft, conflicts).map(([label, fix]) =>
    button(label, () => onfix(fix))
  );
  return notice(
    "bad",
    h(
      "ul",
      conflicts.slice(0, MAX_LISTED).map(conflictItem),
      more > 0 && h("li", `And ${more} more.`),
    ),
    h("div.row", buttons),
  );
}

/** @param {Entry} entry */
function conflictItem({ gpus, start, end, user, title, reason }) {
  const when = start > 0 && `, ${formatPeriod(start, end)}`;
  const verb = gpus.length > 1 ? "are" : "is";
  const what = user
    ? [`${verb} booked by `, h("b", user), title && ` for “${title}”`]
    : `${verb} closed (${reason})`;
  return h("li", `${foldGpus(gpus)} `, what, when, ".");
}

/**
 * @param {Draft} draft
 * @param {Entry[]} conflicts
 */
function suggestFixes(draft, conflicts) {
  const free = without(draft.gpus, conflicts.flatMap((entry) => entry.gpus));
  const end = conflicts[0].start;
  /** @type {[label: string, fix: DraftFix][]} */
  const fixes = [];
  if (end > Math.max(draft.start, now())) {
    fixes.push([`End at ${formatTime(end)}`, () => ({ end })]);
  }
  if (draft.booking) return fixes;
  if (free.length) {
    fixes.push([`Take the ${plural(free.length, "free GPU")}`, () => ({ gpus: free })]);
  }
  if (conflicts.every((entry) => Number.isFinite(entry.end))) {
    fixes.push(["Next free time", () => nextFree(draft)]);
  }
  return fixes;
}

/** @param {Draft} draft */
async function nextFree(draft) {
  const { start, end } = await findEarliest({
    count: null,
    on: draft.gpus.map(gpuName),
    start: startOf(draft),
    duration: isoDuration((draft.end - draft.start) / 1000),
  });
  return { start, end };
}
