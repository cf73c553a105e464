// A draft is `gpus` from a `start` to an `end`, with perhaps a `title`, a `description` and the
// number of the `booking` that it would change.
import { send } from "../api.js";
import { gpuName } from "../fleet.js";
import { iso, notBefore, now } from "../time/clock.js";
import { formatDuration, formatPeriod } from "../time/format.js";
import { foldGpus } from "../ui/words.js";

/** With the GPUs that it still has, or all that it had once it is over. */
export function draftOf({ id, title, description, start, end, holds }) {
  const kept = holds.filter((hold) => !hold.cancelled && Date.parse(hold.end) > now());
  const gpus = (kept.length ? kept : holds).map((hold) => hold.gpu);
  return { booking: id, title, description, gpus, start: Date.parse(start), end: Date.parse(end) };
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
  return draft.end > old.end ? conflictsOf({ ...draft, start: old.end }, entries) : [];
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

/** Make a booking that is like `old` like `draft`. */
export async function change(old, draft) {
  const path = `bookings/${old.booking}`;
  const [added, dropped] = [without(draft.gpus, old.gpus), without(old.gpus, draft.gpus)];
  if (added.length || (dropped.length && old.start > now())) {
    return send("PUT", path, requestFor(draft));
  }
  const moved = draft.start !== old.start;
  const changed = await send("PATCH", path, {
    ...wordingOf(draft),
    start: moved ? iso(Math.max(draft.start, now())) : null,
    end: moved || draft.end !== old.end ? iso(draft.end) : null,
  });
  return dropped.length ? send("POST", `${path}/release`, { on: dropped.map(gpuName) }) : changed;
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
