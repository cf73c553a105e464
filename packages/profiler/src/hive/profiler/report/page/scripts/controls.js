// Handles the wheel, pointers, keys and buttons of the timeline.
import { byId } from "./format.js";
import { hideTooltip } from "./tooltip.js";

/** @import { Timeline } from "./timeline.js" */

const DRAG_PIXELS = 4;
const ZOOM = 1.6;
const SCROLL_PAUSE_MS = 250;

/**
 * Zoom with the wheel, and pan when it turns sideways or Shift is held.
 *
 * @param {Timeline} timeline
 */
export function watchWheel({ canvas, view }) {
  let scrolledAt = -Infinity;
  addEventListener("scroll", (event) => (scrolledAt = event.timeStamp));
  /** @param {WheelEvent} event */
  const onWheel = (event) => {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    // A user who is scrolling down the page must not get stuck zooming the timeline.
    const isPageScrolling = event.timeStamp - scrolledAt < SCROLL_PAUSE_MS;
    if (!sideways && !event.ctrlKey && (isPageScrolling || (view.showsAll && event.deltaY > 0))) {
      return;
    }
    event.preventDefault();
    hideTooltip();
    // A pinch on a trackpad arrives as small wheel movements with Ctrl held.
    const delta = Math.min(Math.max(event.deltaY * unit * (event.ctrlKey ? 4 : 1), -240), 240);
    if (sideways) view.move((event.deltaX || event.deltaY) * unit);
    else view.zoom(Math.exp(-delta / 300), event.offsetX);
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

/**
 * Pan on a drag, zoom on a pinch, select on a click and show a tooltip on hover.
 *
 * @param {Timeline} timeline
 */
export function watchPointers(timeline) {
  const { canvas, scroller, view } = timeline;
  /**
   * The latest event of each pointer that is down.
   *
   * @type {Map<number, PointerEvent>}
   */
  const pointers = new Map();
  let travelled = 0;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    if (!pointers.size) travelled = 0;
    pointers.set(event.pointerId, event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const previous = pointers.get(event.pointerId);
    if (!previous) return timeline.hover(event);
    const other = [...pointers.values()].find((pointer) => pointer !== previous);
    const [dx, dy] = [event.clientX - previous.clientX, event.clientY - previous.clientY];
    pointers.set(event.pointerId, event);
    travelled += Math.hypot(dx, dy);
    hideTooltip();
    if (other) return pinch(timeline, previous, event, other);
    view.move(-dx);
    // For a finger, the browser scrolls vertically by itself.
    if (event.pointerType === "mouse") scroller.scrollTop -= dy;
  });
  canvas.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && travelled < DRAG_PIXELS) {
      timeline.select(timeline.boxAt(event));
    }
  });
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("dblclick", () => timeline.fitSelected());
}

/**
 * @param {Timeline} timeline
 * @param {PointerEvent} previous
 * @param {PointerEvent} current
 * @param {PointerEvent} fixed
 */
function pinch({ canvas, view }, previous, current, fixed) {
  /** @param {PointerEvent} pointer */
  const distance = (pointer) => Math.max(Math.abs(pointer.clientX - fixed.clientX), 20);
  view.zoom(
    distance(current) / distance(previous),
    fixed.clientX - canvas.getBoundingClientRect().left,
  );
}

/**
 * Handle the keyboard shortcuts while the timeline has the focus or is under the pointer.
 *
 * @param {Timeline} timeline
 */
export function watchKeys(timeline) {
  const { canvas, scroller, view, steps, search } = timeline;
  /** @type {[keys: string[], action: () => void][]} */
  const bindings = [
    [["w", "+", "="], () => view.zoom(ZOOM)],
    [["s", "-"], () => view.zoom(1 / ZOOM)],
    [["a", "arrowleft"], () => view.move(-view.width / 6)],
    [["d", "arrowright"], () => view.move(view.width / 6)],
    [["arrowup"], () => scroller.scrollBy(0, -60)],
    [["arrowdown"], () => scroller.scrollBy(0, 60)],
    [["["], () => steps.advance(-1)],
    [["]"], () => steps.advance(1)],
    [["f"], () => timeline.fitSelected()],
    [["0", "home"], () => view.showAll()],
    [["/"], () => search.field.focus()],
    [["escape"], () => timeline.clear()],
  ];
  addEventListener("keydown", (event) => {
    const isForTimeline = event.target === canvas || canvas.matches(":hover");
    // Many keyboards need AltGr or Option for a bracket.
    const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) &&
      !"[]".includes(event.key);
    const isTyping = event.target instanceof Element && event.target.matches("input, select");
    if (!isForTimeline || isShortcut || event.metaKey || isTyping) return;
    const [, action] = bindings.find(([keys]) => keys.includes(event.key.toLowerCase())) ?? [];
    if (!action) return;
    event.preventDefault();
    hideTooltip();
    action();
  });
}

/**
 * Connect the zoom buttons.
 *
 * @param {Timeline} timeline
 */
export function watchButtons({ view, data }) {
  /** @type {(id: string, action: () => void) => void} */
  const onClick = (id, action) => byId(id, HTMLElement).addEventListener("click", action);
  onClick("zoom-in", () => view.zoom(2));
  onClick("zoom-out", () => view.zoom(1 / 2));
  onClick("zoom-all", () => view.showAll());
  const { inFull } = data;
  if (inFull) onClick("in-full", () => view.show(inFull[0], inFull[1] - inFull[0]));
  byId("in-full", HTMLElement).hidden = !inFull;
}
