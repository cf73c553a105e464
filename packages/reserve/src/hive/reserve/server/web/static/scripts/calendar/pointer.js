// The mouse and the finger in the grid. A finger scrolls, unless it has first rested in one place.
import { formatDuration, formatPeriod } from "../time/format.js";
import { hideTooltip, showTooltip } from "../ui/tooltip.js";
import { foldGpus } from "../format.js";
import { conflictsOf } from "./drafts.js";
import { dragFrom } from "./drag.js";
import { describeEntry } from "./entries.js";
import { beyond } from "./grid.js";

const REST_MS = 350;
const SLACK_PX = 5;
const EDGE_PX = 12;
const CURSORS = { select: "cell", move: "grab", start: "ew-resize", end: "ew-resize" };

/** `actions` has `pick(place)` for a click, `begin()`, and `drop(draft, entry)`. */
export function watchPointer(grid, actions, signal) {
  const { surface } = grid;
  let press = null;

  function down(event) {
    const from = grid.locate(event);
    if (press || event.button !== 0 || !from.onRow) return;
    const armed = event.pointerType !== "touch";
    press = { from, first: event, last: event, armed, drag: dragFrom(grid, from) };
    if (!armed) press.timer = setTimeout(begin, REST_MS);
    surface.setPointerCapture(event.pointerId);
  }

  function move(event) {
    if (!press) return hover(grid, event);
    if (event.pointerId !== press.first.pointerId) return;
    press.last = event;
    const { clientX, clientY } = press.first;
    const far = Math.hypot(event.clientX - clientX, event.clientY - clientY) > SLACK_PX;
    if (press.draft) follow();
    else if (far && press.armed) begin();
  }

  function begin() {
    if (!press.drag) return;
    actions.begin();
    follow();
    scrollAtEdges();
  }

  function follow() {
    const draft = (press.draft = press.drag.to(grid.locate(press.last)));
    const [conflict] = conflictsOf(draft, grid.schedule.entriesOn(draft.gpus));
    grid.select(draft, conflict ? "clash" : "draft");
    showTooltip(
      press.last,
      ...linesOf(draft),
      conflict && `In the way: ${describeEntry(conflict)}`,
    );
  }

  function scrollAtEdges() {
    const [{ clientX, clientY }, view] = [press.last, grid.viewBox()];
    const x = beyond(clientX, view.left + EDGE_PX, view.right - EDGE_PX);
    const y = beyond(clientY, view.top + EDGE_PX, view.bottom - EDGE_PX);
    if (x || y) {
      grid.element.scrollBy(x / 2, y / 2);
      follow();
    }
    press.frame = requestAnimationFrame(scrollAtEdges);
  }

  function up(event) {
    if (event.pointerId !== press?.first.pointerId) return;
    const { draft, drag, from } = finish();
    if (draft) actions.drop(draft, drag.entry);
    else actions.pick(from);
  }

  function abandon() {
    if (press && finish().draft) grid.select(null);
  }

  function finish() {
    const finished = press;
    clearTimeout(press.timer);
    cancelAnimationFrame(press.frame);
    hideTooltip();
    press = null;
    return finished;
  }

  const holdStill = (event) => press?.draft && event.preventDefault();
  surface.addEventListener("pointerdown", down);
  surface.addEventListener("pointermove", move);
  surface.addEventListener("pointerup", up);
  surface.addEventListener("pointercancel", abandon);
  surface.addEventListener("pointerleave", hideTooltip);
  surface.addEventListener("touchmove", holdStill, { passive: false });
  surface.addEventListener("contextmenu", holdStill);
  // The click that follows a tap would land on the panel that the tap has opened.
  surface.addEventListener("touchend", (event) => event.cancelable && event.preventDefault());
  addEventListener("keydown", (event) => event.key === "Escape" && abandon(), { signal });
  signal.addEventListener("abort", abandon);
}

function hover(grid, event) {
  const place = grid.locate(event);
  const entry = place.onRow && grid.schedule.entryAt(place.gpu, place.moment);
  const kind = place.onRow && dragFrom(grid, place)?.kind;
  const opens = entry?.booking && (!kind || kind === "select");
  grid.surface.style.cursor = opens ? "pointer" : CURSORS[kind] ?? "";
  if (entry) showTooltip(event, describeEntry(entry), ...(entry.start ? linesOf(entry) : []));
  else hideTooltip();
}

function linesOf({ gpus, start, end }) {
  const length = Number.isFinite(end) ? ` (${formatDuration(end - start)})` : "";
  return [formatPeriod(start, end) + length, foldGpus(gpus)];
}
