// Mouse and touch control of the grid. A finger scrolls, unless it first rests in one place.
import { formatDuration, formatPeriod } from "../time/format.js";
import { hideTooltip, showTooltip } from "../ui/tooltip.js";
import { foldGpus } from "../format.js";
import { conflictsOf } from "./drafts.js";
import { dragFrom } from "./drag.js";
import { describeEntry } from "./entries.js";
import { overshoot } from "./grid.js";

/** @import { CalendarController } from "./controller.js" */
/** @import { Area, Draft } from "./drafts.js" */
/** @import { Drag } from "./drag.js" */
/** @import { Grid, GridPosition } from "./grid.js" */

/**
 * The state of a pointer that is down.
 *
 * @typedef {object} Press
 * @property {GridPosition} from
 * @property {PointerEvent} first
 * @property {PointerEvent} last
 * @property {boolean} dragsOnMove False for a finger, which starts a drag by resting.
 * @property {Drag | null} drag
 * @property {Draft} [draft] Set once the drag has begun.
 * @property {ReturnType<typeof setTimeout>} [timer]
 * @property {number} [frame]
 */

const LONG_PRESS_MS = 350;
const DRAG_THRESHOLD_PX = 5;
const EDGE_PX = 12;
const CURSORS = { select: "cell", move: "grab", start: "ew-resize", end: "ew-resize" };

/**
 * Handle clicks, drags and hovering in the grid.
 *
 * @param {Grid} grid
 * @param {CalendarController} controller
 * @param {AbortSignal} signal
 */
export function watchPointer(grid, controller, signal) {
  const { surface } = grid;
  /** @type {Press | null} */
  let press = null;

  /** @param {PointerEvent} event */
  function onPointerDown(event) {
    const from = grid.locate(event);
    if (press || event.button !== 0 || !from.onRow) return;
    const dragsOnMove = event.pointerType !== "touch";
    press = { from, first: event, last: event, dragsOnMove, drag: dragFrom(grid, from) };
    if (!dragsOnMove) press.timer = setTimeout(beginDrag, LONG_PRESS_MS);
    surface.setPointerCapture(event.pointerId);
  }

  /** @param {PointerEvent} event */
  function onPointerMove(event) {
    if (!press) return hover(grid, event);
    if (event.pointerId !== press.first.pointerId) return;
    press.last = event;
    const { clientX, clientY } = press.first;
    const hasMoved =
      Math.hypot(event.clientX - clientX, event.clientY - clientY) > DRAG_THRESHOLD_PX;
    if (press.draft) updateDrag();
    else if (hasMoved && press.dragsOnMove) beginDrag();
  }

  function beginDrag() {
    if (!press?.drag) return;
    controller.clearSelection();
    updateDrag();
    scrollAtEdges();
  }

  function updateDrag() {
    if (!press?.drag) return;
    const draft = (press.draft = press.drag.draftAt(grid.locate(press.last)));
    const [conflict] = conflictsOf(draft, grid.timeline.entriesOn(draft.gpus));
    grid.select(draft, conflict ? "conflict" : "draft");
    showTooltip(
      press.last,
      ...tooltipLines(draft),
      conflict && `Conflicts with ${describeEntry(conflict)}`,
    );
  }

  function scrollAtEdges() {
    if (!press) return;
    const [{ clientX, clientY }, view] = [press.last, grid.viewBox()];
    const x = overshoot(clientX, view.left + EDGE_PX, view.right - EDGE_PX);
    const y = overshoot(clientY, view.top + EDGE_PX, view.bottom - EDGE_PX);
    if (x || y) {
      grid.element.scrollBy(x / 2, y / 2);
      updateDrag();
    }
    press.frame = requestAnimationFrame(scrollAtEdges);
  }

  /** @param {PointerEvent} event */
  function onPointerUp(event) {
    if (event.pointerId !== press?.first.pointerId) return;
    const { draft, drag, from } = finish(press);
    if (draft) controller.drop(draft, drag?.entry);
    else controller.pick(from);
  }

  function cancel() {
    if (press && finish(press).draft) grid.select(null);
  }

  /** @param {Press} finished */
  function finish(finished) {
    clearTimeout(finished.timer);
    if (finished.frame) cancelAnimationFrame(finished.frame);
    hideTooltip();
    press = null;
    return finished;
  }

  /** @param {Event} event */
  const preventWhileDragging = (event) => press?.draft && event.preventDefault();
  surface.addEventListener("pointerdown", onPointerDown);
  surface.addEventListener("pointermove", onPointerMove);
  surface.addEventListener("pointerup", onPointerUp);
  surface.addEventListener("pointercancel", cancel);
  surface.addEventListener("pointerleave", hideTooltip);
  surface.addEventListener("touchmove", preventWhileDragging, { passive: false });
  surface.addEventListener("contextmenu", preventWhileDragging);
  // The click that follows a tap would land on the panel that the tap has opened.
  surface.addEventListener("touchend", (event) => event.cancelable && event.preventDefault());
  addEventListener("keydown", (event) => event.key === "Escape" && cancel(), { signal });
  signal.addEventListener("abort", cancel);
}

/**
 * @param {Grid} grid
 * @param {PointerEvent} event
 */
function hover(grid, event) {
  const position = grid.locate(event);
  const entry = position.onRow && grid.timeline.entryAt(position.gpu, position.moment);
  const kind = position.onRow && dragFrom(grid, position)?.kind;
  const opens = entry && entry.booking && (!kind || kind === "select");
  grid.surface.style.cursor = opens ? "pointer" : kind ? CURSORS[kind] : "";
  if (entry) showTooltip(event, describeEntry(entry), ...(entry.start ? tooltipLines(entry) : []));
  else hideTooltip();
}

/**
 * @param {Area} area
 * @returns {[string, string]}
 */
function tooltipLines({ gpus, start, end }) {
  const length = Number.isFinite(end) ? ` (${formatDuration(end - start)})` : "";
  return [formatPeriod(start, end) + length, foldGpus(gpus)];
}
