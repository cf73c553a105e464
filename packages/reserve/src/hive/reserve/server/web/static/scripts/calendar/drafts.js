// Drafts are bookings as the user is editing them. This module checks them and sends them to the
// server.
import { send } from "../api.js";

import { iso, now, parseRoundingUp } from "../time/clock.js";
import { formatDuration, formatPeriod } from "../time/format.js";
import { merge } from "../merge.js";
import { foldGpus, gpuName } from "../format.js";

/** @import { Booking, BookingRequest, Gpu, Hold } from "../api-types.ts" */
/** @import { Interval } from "../types.ts" */
/** @import { Entry } from "./entries.js" */

/**
 * Some GPUs for an interval of time.
 *
 * @typedef {Interval & { gpus: Gpu[] }} Area
 */

/**
 * What a draft may have besides its GPUs and times.
 *
 * @typedef {object} DraftDetails
 * @property {string | null} [title]
 * @property {string | null} [description]
 * @property {number} [booking] The id of the booking that the draft would change.
 * @property {string | null} [reason] Why an admin changes another user's booking.
 */

/**
 * A new booking, or a change to one, that has not been saved.
 *
 * @typedef {Area & DraftDetails} Draft
 */

/**
 * The draft of a saved booking. `early` has the holds that end before the booking does, which
 * maintenance can cause.
 *
 * @typedef {Draft & { booking: number, version: number, early: Hold[] }} BookingDraft
 */

const MAX_PERIODS = 5;

/**
 * Return the draft of a saved booking.
 *
 * It has the GPUs that the booking still holds, or all that it held once it is over.
 *
 * @param {Booking} booking
 * @returns {BookingDraft}
 */
export function draftOf({ id, version, title, description, start, end, holds }) {
  const uncancelled = holds.filter((hold) => !hold.cancelled);
  const remaining = uncancelled.filter((hold) => Date.parse(hold.end) > now());
  const gpus = ([remaining, uncancelled].find((candidates) => candidates.length) ?? holds).map((
    hold,
  ) => hold.gpu);
  const early = remaining.filter((hold) => Date.parse(hold.end) < Date.parse(end));
  const period = { start: Date.parse(start), end: Date.parse(end) };
  return { booking: id, version, title, description, gpus, early, ...period };
}

/**
 * Apply the changes that the user made to `old` to a newer version of the booking.
 *
 * @param {BookingDraft} old
 * @param {Draft} edited
 * @param {BookingDraft} newer
 * @returns {BookingDraft}
 */
export function rebase(old, edited, newer) {
  /** @param {Draft} draft */
  const editable = ({ start, end, gpus, ...draft }) => ({
    ...textFieldsOf(draft),
    start,
    end,
    ids: gpus.map((gpu) => gpu.id),
  });
  const { ids, ...merged } = merge(editable(old), editable(edited), editable(newer));
  const isRunning = newer.start <= now();
  const offered = [...newer.gpus, ...(isRunning ? [] : without(edited.gpus, newer.gpus))];
  const gpus = offered.filter((gpu) => ids.includes(gpu.id));
  const start = isRunning ? newer.start : merged.start;
  return { ...newer, ...merged, start, gpus, reason: edited.reason };
}

/**
 * Describe holds in one line, naming together the GPUs that have the same period.
 *
 * @param {Hold[]} holds
 */
export function describeHolds(holds) {
  const periods = [...Map.groupBy(holds, ({ start, end }) => `${start} ${end}`).values()];
  /** @param {Hold[]} group */
  const describe = (group) =>
    describeDraft({
      gpus: group.map((hold) => hold.gpu),
      start: Date.parse(group[0].start),
      end: Date.parse(group[0].end),
    });
  const more = periods.length - MAX_PERIODS;
  return periods.slice(0, MAX_PERIODS).map(describe).join("; ") +
    (more > 0 ? `; and ${more} more` : "");
}

/**
 * Describe a draft's GPUs, period and duration in one line.
 *
 * @param {Area} area
 */
export function describeDraft({ gpus, start, end }) {
  return `${foldGpus(gpus)}, ${formatPeriod(start, end)} (${formatDuration(end - start)})`;
}

/**
 * Return the entries that overlap a draft, earliest first, each with only the GPUs in conflict.
 *
 * @param {Draft} draft
 * @param {Entry[]} entries
 */
export function conflictsOf(draft, entries) {
  const ids = new Set(draft.gpus.map((gpu) => gpu.id));
  const start = Math.max(draft.start, now());
  return entries
    .filter((entry) => entry.start < draft.end && start < entry.end)
    .filter((entry) => !entry.booking || entry.booking !== draft.booking)
    .map((entry) => ({ ...entry, gpus: entry.gpus.filter((gpu) => ids.has(gpu.id)) }))
    .filter((entry) => entry.gpus.length)
    .sort((a, b) => a.start - b.start);
}

/**
 * Return the conflicts that a change to a booking would add.
 *
 * Time that the booking already holds is not a conflict, even under maintenance that was planned
 * later.
 *
 * @param {Draft} draft
 * @param {BookingDraft | undefined} old
 * @param {Entry[]} entries
 */
export function newConflictsOf(draft, old, entries) {
  const onlyEndChanged = old && old.start === draft.start && !without(draft.gpus, old.gpus).length;
  if (!onlyEndChanged) return conflictsOf(draft, entries);
  const gpus = without(draft.gpus, old.early.map((hold) => hold.gpu));
  return draft.end > old.end ? conflictsOf({ ...draft, gpus, start: old.end }, entries) : [];
}

/**
 * Return the GPUs that are not among `others`.
 *
 * @param {Gpu[]} gpus
 * @param {Gpu[]} others
 */
export function without(gpus, others) {
  const ids = new Set(others.map((gpu) => gpu.id));
  return gpus.filter((gpu) => !ids.has(gpu.id));
}

/**
 * Create a booking from a draft.
 *
 * @param {Draft} draft
 */
export function createBooking(draft) {
  return send("POST", "bookings", requestFor(draft));
}

/**
 * Return the earliest draft that satisfies a request, without booking it.
 *
 * @param {BookingRequest} request
 * @returns {Promise<Draft>}
 */
export async function findEarliest(request) {
  const booking = await send("POST", "bookings", { ...request, earliest: true }, { dry_run: true });
  return { ...draftOf(booking), start: parseRoundingUp(booking.start), booking: undefined };
}

/**
 * Change a booking to match a draft. The server refuses if the booking has changed since `old`.
 *
 * @param {BookingDraft} old
 * @param {Draft} draft
 */
export async function updateBooking(old, draft) {
  const path = "bookings/{booking_id}";
  const params = { booking_id: old.booking, version: old.version, reason: draft.reason };
  const [added, dropped] = [without(draft.gpus, old.gpus), without(old.gpus, draft.gpus)];
  const moved = draft.start !== old.start;
  // Replacing the booking would ask for the whole period even on the GPUs that end early.
  const keepsEarlyEnds = old.early.length > 0 && !moved;
  if (added.length || (dropped.length && old.start > now() && !keepsEarlyEnds)) {
    return send("PUT", path, requestFor(draft), params);
  }
  const on = dropped.map(gpuName);
  const changed = await send("PATCH", path, {
    ...textFieldsOf(draft),
    start: moved ? iso(Math.max(draft.start, now())) : null,
    end: moved || draft.end !== old.end ? iso(draft.end) : null,
  }, params);
  if (!on.length) return changed;
  return send("POST", "bookings/{booking_id}/release", { on }, {
    ...params,
    version: changed.version,
  });
}

/**
 * Return a draft's start for a request, or null if it starts now.
 *
 * The current time would already be in the past when the server reads it.
 *
 * @param {Draft} draft
 */
export function startOf(draft) {
  return draft.start > now() ? iso(draft.start) : null;
}

/**
 * @param {Draft} draft
 * @returns {BookingRequest}
 */
function requestFor(draft) {
  const on = draft.gpus.map(gpuName);
  return { ...textFieldsOf(draft), count: null, on, start: startOf(draft), end: iso(draft.end) };
}

/** @param {DraftDetails} draft */
function textFieldsOf({ title, description }) {
  return { title: title ?? "", description: description ?? "" };
}
