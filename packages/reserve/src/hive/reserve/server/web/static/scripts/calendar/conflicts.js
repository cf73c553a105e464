// Saying what stands in a draft's way, with the ways around it.
import { gpuName } from "../fleet.js";
import { now } from "../time/clock.js";
import { formatPeriod, formatTime } from "../time/format.js";
import { h } from "../ui/dom.js";
import { button, notice } from "../ui/components.js";
import { foldGpus, plural } from "../format.js";
import { findEarliest, startOf, without } from "./drafts.js";

const MOST_LISTED = 3;

/** `adopt` is given a function that comes up with a better draft. */
export function explainConflicts(draft, conflicts, adopt) {
  const more = conflicts.length - MOST_LISTED;
  const offer = ([label, better]) => button(label, () => adopt(better));
  return notice(
    "bad",
    h("ul", conflicts.slice(0, MOST_LISTED).map(reason), more > 0 && h("li", `And ${more} more.`)),
    h("div.row", waysAround(draft, conflicts).map(offer)),
  );
}

function reason({ gpus, start, end, user, title, reason }) {
  const when = start > 0 && `, ${formatPeriod(start, end)}`;
  const verb = gpus.length > 1 ? "are" : "is";
  const what = user
    ? [`${verb} booked by `, h("b", user), title && ` for “${title}”`]
    : `${verb} closed (${reason})`;
  return h("li", `${foldGpus(gpus)} `, what, when, ".");
}

function waysAround(draft, conflicts) {
  const free = without(draft.gpus, conflicts.flatMap((one) => one.gpus));
  const end = conflicts[0].start;
  const ways = [];
  if (end > Math.max(draft.start, now())) ways.push([`End at ${formatTime(end)}`, () => ({ end })]);
  if (draft.booking) return ways;
  if (free.length) {
    ways.push([`Take the ${plural(free.length, "free GPU")}`, () => ({ gpus: free })]);
  }
  if (conflicts.every((one) => Number.isFinite(one.end))) {
    ways.push(["Next free time", () => nextFree(draft)]);
  }
  return ways;
}

async function nextFree(draft) {
  const { start, end } = await findEarliest({
    count: null,
    on: draft.gpus.map(gpuName),
    start: startOf(draft),
    duration: (draft.end - draft.start) / 1000,
  });
  return { start, end };
}
