// What the wheel, pointers and keys do in the timeline.
import { hideTooltip } from "./tooltip.js";

const DRAG_PIXELS = 4;
const ZOOM = 1.6;
const SCROLL_PAUSE_MS = 250;

export function watchWheel({ canvas, view }) {
  let scrolledAt = -Infinity;
  addEventListener("scroll", (event) => (scrolledAt = event.timeStamp));
  const turn = (event) => {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    // Whoever is scrolling down the page must not get stuck here.
    const passing = event.timeStamp - scrolledAt < SCROLL_PAUSE_MS;
    if (!sideways && !event.ctrlKey && (passing || (view.showsAll && event.deltaY > 0))) return;
    event.preventDefault();
    hideTooltip();
    // A trackpad's pinch comes as small turns with Ctrl.
    const turned = Math.min(Math.max(event.deltaY * unit * (event.ctrlKey ? 4 : 1), -240), 240);
    if (sideways) view.move((event.deltaX || event.deltaY) * unit);
    else view.zoom(Math.exp(-turned / 300), event.offsetX);
  };
  canvas.addEventListener("wheel", turn, { passive: false });
}

export function watchPointers(timeline) {
  const { canvas, scroller, view } = timeline;
  const held = new Map();
  let travelled = 0;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    if (!held.size) travelled = 0;
    held.set(event.pointerId, event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const before = held.get(event.pointerId);
    if (!before) return timeline.hover(event);
    const other = [...held.values()].find((pointer) => pointer !== before);
    const [dx, dy] = [event.clientX - before.clientX, event.clientY - before.clientY];
    held.set(event.pointerId, event);
    travelled += Math.hypot(dx, dy);
    hideTooltip();
    if (other) return pinch(timeline, before, event, other);
    view.move(-dx);
    // The browser scrolls for a finger.
    if (event.pointerType === "mouse") scroller.scrollTop -= dy;
  });
  canvas.addEventListener("pointerup", (event) => {
    if (held.delete(event.pointerId) && travelled < DRAG_PIXELS) {
      timeline.select(timeline.boxAt(event));
    }
  });
  canvas.addEventListener("pointercancel", (event) => held.delete(event.pointerId));
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("dblclick", () => timeline.fitSelected());
}

function pinch({ canvas, view }, before, now, still) {
  const apart = (pointer) => Math.max(Math.abs(pointer.clientX - still.clientX), 20);
  view.zoom(apart(now) / apart(before), still.clientX - canvas.getBoundingClientRect().left);
}

export function watchKeys(timeline) {
  const { canvas, scroller, view, steps, search } = timeline;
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
    const meant = event.target === canvas || canvas.matches(":hover");
    // Many keyboards need AltGr or Option for a bracket.
    const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) &&
      !"[]".includes(event.key);
    if (!meant || isShortcut || event.metaKey || event.target.matches("input, select")) return;
    const [, act] = bindings.find(([keys]) => keys.includes(event.key.toLowerCase())) ?? [];
    if (!act) return;
    event.preventDefault();
    hideTooltip();
    act();
  });
}

export function watchButtons({ view, data }) {
  const on = (id, act) => document.getElementById(id).addEventListener("click", act);
  on("zoom-in", () => view.zoom(2));
  on("zoom-out", () => view.zoom(1 / 2));
  on("zoom-all", () => view.showAll());
  on("in-full", () => view.show(data.inFull[0], data.inFull[1] - data.inFull[0]));
  document.getElementById("in-full").hidden = !data.inFull;
}
