// Works out what a drag in the grid does: select an area, or move or resize a booking.
import { session } from "../session.js";
import { HOUR, now } from "../time/clock.js";

/** @import { Area, Draft } from "./drafts.js" */
/** @import { Entry } from "./entries.js" */
/** @import { Grid, GridPosition } from "./grid.js" */

/**
 * A drag that is under way.
 *
 * @typedef {object} Drag
 * @property {"select" | "move" | "start" | "end"} kind
 * @property {Entry} [entry] The booking that is being dragged.
 * @property {(position: GridPosition) => Draft} draftAt Returns the draft for the pointer's
 *   position.
 */

/**
 * Returns a booking's draft once it has been dragged from one position to another.
 *
 * @typedef {(grid: Grid, draft: Draft, position: GridPosition, from: GridPosition) => Draft} DragStep
 */

const GRIP_PX = 8;

/**
 * Return the drag that starts at a position, or null if there is none, as in the past.
 *
 * @param {Grid} grid
 * @param {GridPosition & { msPerPixel: number }} from
 * @returns {Drag | null}
 */
export function dragFrom(grid, from) {
  const entry = grid.timeline.entryAt(from.gpu, from.moment);
  if (!entry?.booking || !session.mayActFor(entry.user) || entry.end <= now()) {
    return slotAround(grid, from.moment).end > now() ? selectionDrag(grid, from) : null;
  }
  const grip = Math.min(GRIP_PX * from.msPerPixel, (entry.end - entry.start) / 3);
  const { booking } = entry;
  const wholeBooking = () => ({ ...entry, gpus: grid.timeline.gpusOf(booking) });
  /** @type {(kind: Drag["kind"], step: DragStep) => Drag} */
  const drag = (kind, step) => ({
    kind,
    entry,
    draftAt: (position) => step(grid, wholeBooking(), position, from),
  });
  if (entry.end - from.moment < grip) return drag("end", withEnd);
  if (entry.start <= now()) return selectionDrag(grid, from);
  return from.moment - entry.start < grip ? drag("start", withStart) : drag("move", moved);
}

/**
 * Return the rows and slots between two positions, without the time that has passed.
 *
 * @param {Grid} grid
 * @param {GridPosition} anchor
 * @param {GridPosition} cursor
 * @returns {Area}
 */
export function areaBetween(grid, anchor, cursor) {
  const [first, last] = [anchor.moment, cursor.moment].sort((a, b) => a - b);
  const start = Math.max(slotAround(grid, first).start, now());
  const end = slotAround(grid, Math.max(last, start)).end;
  return { gpus: grid.layout.gpusBetween(anchor.row, cursor.row), start, end };
}

/**
 * Return the area that a click selects: the next hour, or as much of it as is free.
 *
 * @param {Grid} grid
 * @param {GridPosition} position
 */
export function hourFrom(grid, position) {
  const area = areaBetween(grid, position, position);
  const end = Math.max(grid.period.snap(area.start + HOUR), area.end);
  const next = grid.timeline.entryAt(position.gpu, area.start, end);
  return { ...area, end: next && next.start > area.start ? next.start : end };
}

/**
 * @param {Grid} grid
 * @param {GridPosition} from
 * @returns {Drag}
 */
function selectionDrag(grid, from) {
  return { kind: "select", draftAt: (position) => areaBetween(grid, from, position) };
}

/** @type {DragStep} */
function withEnd(grid, draft, position) {
  const soonest = slotAround(grid, Math.max(draft.start, now())).end;
  return { ...draft, end: Math.max(grid.period.snap(position.moment), soonest) };
}

/** @type {DragStep} */
function withStart(grid, draft, position) {
  const latest = slotAround(grid, draft.end - 1).start;
  return { ...draft, start: Math.max(Math.min(grid.period.snap(position.moment), latest), now()) };
}

/** @type {DragStep} */
function moved({ period, layout }, draft, position, from) {
  const snapped = period.snap(draft.start + position.moment - from.moment);
  const start = snapped === period.snap(draft.start) ? draft.start : Math.max(snapped, now());
  const shifted = draft.gpus.flatMap((gpu) => {
    const row = layout.rowOf(gpu);
    return row === undefined ? [] : layout.rows[row + position.row - from.row]?.gpu ?? [];
  });
  const gpus = shifted.length === draft.gpus.length ? shifted : draft.gpus;
  return { ...draft, gpus, start, end: start + draft.end - draft.start };
}

/**
 * @param {Grid} grid
 * @param {number} moment
 */
function slotAround({ period }, moment) {
  const slot = period.slotOf(moment);
  return { start: period.edges[slot], end: period.edges[slot + 1] };
}
