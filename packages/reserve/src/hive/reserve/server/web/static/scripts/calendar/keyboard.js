// The keyboard in the grid: a cursor that the arrows move, and that Shift stretches.
import { now } from "../time/clock.js";
import { h } from "../ui/dom.js";
import { conflictsOf, describeDraft } from "./drafts.js";
import { areaBetween } from "./drag.js";
import { describeEntry } from "./entries.js";

/** Rows and slots. */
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

/** Returns the element through which screen readers hear where the cursor is. */
export function watchKeyboard(grid, actions) {
  const voice = h("div.unseen", { "aria-live": "polite" });
  let anchor, cursor;

  /** Within the rows and the period of now, which may have changed since the last key. */
  function step({ row, moment }, [rows, slots]) {
    const { layout, period } = grid;
    const within = (value, count) => Math.min(Math.max(value, 0), count - 1);
    const to = within(row + rows, layout.rows.length);
    const slot = within(period.slotOf(moment) + slots, period.edges.length - 1);
    return {
      row: to,
      gpu: layout.rows[to].gpu,
      moment: period.edges[slot],
      end: period.edges[slot + 1],
    };
  }

  function move(by, stretch) {
    const first = { row: grid.layout.rowAt(grid.element.scrollTop), moment: now() };
    cursor = step(cursor ?? first, by);
    anchor = stretch && anchor ? step(anchor, [0, 0]) : cursor;
    const area = {
      gpus: grid.layout.gpusBetween(anchor.row, cursor.row),
      start: Math.min(anchor.moment, cursor.moment),
      end: Math.max(anchor.end, cursor.end),
    };
    const held = conflictsOf(area, grid.schedule.entriesOn(area.gpus)).map(describeEntry);
    const state = area.end <= now() ? "past" : held.join(", ") || "free";
    grid.select(area, "cursor");
    grid.reveal(cursor.moment, cursor.row);
    voice.textContent = `${describeDraft(area)}: ${state}`;
  }

  function choose() {
    move([0, 0], true);
    const single = anchor.row === cursor.row && anchor.moment === cursor.moment;
    if (single) actions.pick({ ...cursor, until: cursor.end });
    else actions.drop(areaBetween(grid, anchor, cursor));
  }

  grid.element.addEventListener("keydown", (event) => {
    if (event.target !== grid.element || event.ctrlKey || event.metaKey || event.altKey) return;
    if (Object.hasOwn(MOVES, event.key)) {
      actions.begin();
      move(MOVES[event.key], event.shiftKey);
    } else if (event.key === "Enter" || event.key === " ") choose();
    else return;
    event.preventDefault();
  });
  grid.element.addEventListener("keyup", ({ key, target }) => {
    if (key === "Tab" && target === grid.element && !actions.panel.isOpen) move([0, 0], true);
  });
  return voice;
}
