// What dragging from a place in the grid means. A drag has a `kind`, the `entry` that it began on,
// and `to(place)`, which gives the draft for where the pointer is now.
import { session } from "../session.js";
import { HOUR, now } from "../time/clock.js";

const GRIP_PX = 8;

/** Null where there is nothing to drag, as in the past. */
export function dragFrom(grid, from) {
  const entry = grid.schedule.entryAt(from.gpu, from.moment);
  if (!entry?.booking || !session.mayActFor(entry.user) || entry.end <= now()) {
    return slotAround(grid, from.moment).end > now() ? selecting(grid, from) : null;
  }
  const grip = Math.min(GRIP_PX * from.pixel, (entry.end - entry.start) / 3);
  const drag = (kind, to) => ({ kind, entry, to: (place) => to(grid, whole(), place, from) });
  const whole = () => ({ ...entry, gpus: grid.schedule.gpusOf(entry.booking) });
  if (entry.end - from.moment < grip) return drag("end", withEnd);
  if (entry.start <= now()) return selecting(grid, from);
  return from.moment - entry.start < grip ? drag("start", withStart) : drag("move", moved);
}

/** Every slot and row from one place to the other, less what is past. */
export function areaBetween(grid, one, other) {
  const [first, last] = [one.moment, other.moment].sort((a, b) => a - b);
  const start = Math.max(slotAround(grid, first).start, now());
  const end = slotAround(grid, Math.max(last, start)).end;
  return { gpus: grid.layout.gpusBetween(one.row, other.row), start, end };
}

/** What a click offers: an hour from there, or as much of it as is free. */
export function hourFrom(grid, place) {
  const area = areaBetween(grid, place, place);
  const end = Math.max(grid.period.snap(area.start + HOUR), area.end);
  const next = grid.schedule.entryAt(place.gpu, area.start, end);
  return { ...area, end: next?.start > area.start ? next.start : end };
}

function selecting(grid, from) {
  return { kind: "select", to: (place) => areaBetween(grid, from, place) };
}

function withEnd(grid, draft, place) {
  const soonest = slotAround(grid, Math.max(draft.start, now())).end;
  return { ...draft, end: Math.max(grid.period.snap(place.moment), soonest) };
}

function withStart(grid, draft, place) {
  const latest = slotAround(grid, draft.end - 1).start;
  return { ...draft, start: Math.max(Math.min(grid.period.snap(place.moment), latest), now()) };
}

function moved({ period, layout }, draft, place, from) {
  const snapped = period.snap(draft.start + place.moment - from.moment);
  const start = snapped === period.snap(draft.start) ? draft.start : Math.max(snapped, now());
  const shifted = draft.gpus.map((gpu) =>
    layout.rows[layout.rowOf(gpu) + place.row - from.row]?.gpu
  );
  const gpus = shifted.every(Boolean) ? shifted : draft.gpus;
  return { ...draft, gpus, start, end: start + draft.end - draft.start };
}

function slotAround({ period }, moment) {
  const slot = period.slotOf(moment);
  return { start: period.edges[slot], end: period.edges[slot + 1] };
}
