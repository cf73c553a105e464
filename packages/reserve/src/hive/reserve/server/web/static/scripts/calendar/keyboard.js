// Keyboard control of the grid. The arrow keys move a cursor, and Shift extends the selection.
import { now } from "../time/clock.js";
import { h } from "../ui/dom.js";
import { conflictsOf, describeDraft } from "./drafts.js";
import { areaBetween } from "./drag.js";
import { describeEntry } from "./entries.js";

/** @import { CalendarController } from "./controller.js" */
/** @import { Grid, GridPosition } from "./grid.js" */

/**
 * One slot of one row.
 *
 * @typedef {GridPosition & { end: number }} Cursor
 */

/**
 * How many rows and slots each key moves the cursor.
 *
 * @type {Record<string, [rows: number, slots: number]>}
 */
const MOVES = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  PageUp: [-16, 0],
  PageDown: [16, 0],
  Home: [0, -Infinity],
  End: [0, Infinity],
};

/**
 * Handle keys in the grid, and return the element that announces the cursor to screen readers.
 *
 * @param {Grid} grid
 * @param {CalendarController} controller
 */
export function watchKeyboard(grid, controller) {
  const announcer = h("div.visually-hidden", { "aria-live": "polite" });
  /** @type {Cursor} */
  let anchor;
  /** @type {Cursor} */
  let cursor;

  /**
   * Move a position, keeping it within the rows and the period, which may have changed.
   *
   * @param {{ row: number, moment: number }} position
   * @param {[number, number]} delta
   */
  function step({ row, moment }, [rows, slots]) {
    const { layout, period } = grid;
    /** @type {(value: number, count: number) => number} */
    const clampIndex = (value, count) => Math.min(Math.max(value, 0), count - 1);
    const nextRow = clampIndex(row + rows, layout.rows.length);
    const slot = clampIndex(period.slotOf(moment) + slots, period.edges.length - 1);
    return {
      row: nextRow,
      gpu: layout.rows[nextRow].gpu,
      moment: period.edges[slot],
      end: period.edges[slot + 1],
    };
  }

  /**
   * @param {[number, number]} delta
   * @param {boolean} extend
   */
  function move(delta, extend) {
    const first = { row: grid.layout.rowAt(grid.element.scrollTop), moment: now() };
    cursor = step(cursor ?? first, delta);
    anchor = extend && anchor ? step(anchor, [0, 0]) : cursor;
    const area = {
      gpus: grid.layout.gpusBetween(anchor.row, cursor.row),
      start: Math.min(anchor.moment, cursor.moment),
      end: Math.max(anchor.end, cursor.end),
    };
    const conflicts = conflictsOf(area, grid.timeline.entriesOn(area.gpus)).map(describeEntry);
    const state = area.end <= now() ? "past" : conflicts.join(", ") || "free";
    grid.select(area, "cursor");
    grid.reveal(cursor.moment, cursor.row);
    announcer.textContent = `${describeDraft(area)}: ${state}`;
  }

  function choose() {
    move([0, 0], true);
    const single = anchor.row === cursor.row && anchor.moment === cursor.moment;
    if (single) controller.pick({ ...cursor, until: cursor.end });
    else controller.drop(areaBetween(grid, anchor, cursor));
  }

  grid.element.addEventListener("keydown", (event) => {
    if (event.target !== grid.element || event.ctrlKey || event.metaKey || event.altKey) return;
    if (Object.hasOwn(MOVES, event.key)) {
      controller.clearSelection();
      move(MOVES[event.key], event.shiftKey);
    } else if (event.key === "Enter" || event.key === " ") choose();
    else return;
    event.preventDefault();
  });
  grid.element.addEventListener("keyup", ({ key, target }) => {
    if (key === "Tab" && target === grid.element && !controller.panel.isOpen) move([0, 0], true);
  });
  return announcer;
}
