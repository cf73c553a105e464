// A draft is `gpus` from a `start` to an `end`, with perhaps a `title`, a `description` and the
// number and `version` of the `booking` that it would change, and the `reason` for that.
import { send } from "../api.js";
import { gpuName } from "../fleet.js";
import { iso, notBefore, now } from "../time/clock.js";
import { formatDuration, formatPeriod } from "../time/format.js";
import { merge } from "../merge.js";
import { foldGpus } from "../format.js";

const MOST_PERIODS = 5;

/**
 * With the GPUs that it still has, or all that it had once it is over. `early` has the holds that
 * end before the booking does, as maintenance can make them.
 */
export function draftOf({ id, version, title, description, start, end, holds }) {
  const used = holds.filter((hold) => !hold.cancelled);
  const kept = used.filter((hold) => Date.parse(hold.end) > now());
  const gpus = [kept, used, holds].find((some) => some.length).map((hold) => hold.gpu);
  const early = kept.filter((hold) => Date.parse(hold.end) < Date.parse(end));
  const period = { start: Date.parse(start), end: Date.parse(end) };
  return { booking: id, version, title, description, gpus, early, ...period };
}

/** The draft of a newer version of a booking, with what the user had changed in `mine` kept. */
export function rebased(old, mine, newer) {
  const editable = ({ start, end, gpus, ...draft }) => ({
    ...wordingOf(draft),
    start,
    end,
    ids: gpus.map((gpu) => gpu.id),
  });
  const { ids, ...merged } = merge(editable(old), editable(mine), editable(newer));
  const isRunning = newer.start <= now();
  const offered = [...newer.gpus, ...(isRunning ? [] : without(mine.gpus, newer.gpus))];
  const gpus = offered.filter((gpu) => ids.includes(gpu.id));
  const start = isRunning ? newer.start : merged.start;
  return { ...newer, ...merged, start, gpus, reason: mine.reason };
}

/** GPUs that have the same period are named together. */
export function describeHolds(holds) {
  const periods = [...Map.groupBy(holds, ({ start, end }) => `${start} ${end}`).values()];
  const describe = (own) =>
    describeDraft({
      gpus: own.map((hold) => hold.gpu),
      start: Date.parse(own[0].start),
      end: Date.parse(own[0].end),
    });
  const more = periods.length - MOST_PERIODS;
  return periods.slice(0, MOST_PERIODS).map(describe).join("; ") +
    (more > 0 ? `; and ${more} more` : "");
}

export function describeDraft({ gpus, start, end }) {
  return `${foldGpus(gpus)}, ${formatPeriod(start, end)} (${formatDuration(end - start)})`;
}

/** The entries that stand in its way, the earliest first, each with only the GPUs in dispute. */
export function conflictsOf(draft, entries) {
  const ids = new Set(draft.gpus.map((gpu) => gpu.id));
  const start = Math.max(draft.start, now());
  return entries
    .filter((one) => one.start < draft.end && start < one.end)
    .filter((one) => !one.booking || one.booking !== draft.booking)
    .map((one) => ({ ...one, gpus: one.gpus.filter((gpu) => ids.has(gpu.id)) }))
    .filter((one) => one.gpus.length)
    .sort((a, b) => a.start - b.start);
}

/** What a booking already holds is in no dispute, even under maintenance that came later. */
export function newConflictsOf(draft, old, entries) {
  const onlyTheEnd = old && old.start === draft.start && !without(draft.gpus, old.gpus).length;
  if (!onlyTheEnd) return conflictsOf(draft, entries);
  const gpus = without(draft.gpus, old.early.map((hold) => hold.gpu));
  return draft.end > old.end ? conflictsOf({ ...draft, gpus, start: old.end }, entries) : [];
}

export function without(gpus, others) {
  const ids = new Set(others.map((gpu) => gpu.id));
  return gpus.filter((gpu) => !ids.has(gpu.id));
}

export function book(draft) {
  return send("POST", "bookings", requestFor(draft));
}

/** The first window in which a request fits, as a draft. Nothing is booked. */
export async function findEarliest(request) {
  const found = await send("POST", "bookings", { ...request, earliest: true }, { dry_run: true });
  return { ...draftOf(found), start: notBefore(found.start), booking: undefined };
}

/** Make a booking like `draft`. The server refuses that unless it is still at the version of `old`. */
export async function change(old, draft) {
  const path = `bookings/${old.booking}`;
  const query = ({ version }) => ({ version, reason: draft.reason });
  const [added, dropped] = [without(draft.gpus, old.gpus), without(old.gpus, draft.gpus)];
  const moved = draft.start !== old.start;
  // Booking anew asks for every GPU for the whole period, also for those that end early.
  const keepsEarlyEnds = old.early.length > 0 && !moved;
  if (added.length || (dropped.length && old.start > now() && !keepsEarlyEnds)) {
    return send("PUT", path, requestFor(draft), query(old));
  }
  const on = dropped.map(gpuName);
  const changed = await send("PATCH", path, {
    ...wordingOf(draft),
    start: moved ? iso(Math.max(draft.start, now())) : null,
    end: moved || draft.end !== old.end ? iso(draft.end) : null,
  }, query(old));
  return on.length ? send("POST", `${path}/release`, { on }, query(changed)) : changed;
}

/** None for now, which will be a little later by the time that the server is asked. */
export function startOf(draft) {
  return draft.start > now() ? iso(draft.start) : null;
}

function requestFor(draft) {
  const on = draft.gpus.map(gpuName);
  return { ...wordingOf(draft), count: null, on, start: startOf(draft), end: iso(draft.end) };
}

function wordingOf({ title, description }) {
  return { title: title ?? "", description: description ?? "" };
}
