// Holds the timeline's state, and connects its parts.
import { describe } from "./details.js";
import { Painter, readTheme, resetCanvas } from "./painter.js";
import { watchButtons, watchKeys, watchPointers, watchWheel } from "./controls.js";
import { TrackLayout } from "./layout.js";
import { drawGrid, drawRuler } from "./ruler.js";
import { Search } from "./search.js";
import { Steps } from "./steps.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { Viewport } from "./viewport.js";
import { byId, formatTime, textElement } from "./format.js";

/** @import { Box, TimelineData } from "./tracks.js" */

const SLACK_PIXELS = 3;
const MAX_TOOLTIP_LENGTH = 200;

/** The zoomable timeline of a recording. */
export class Timeline {
  /** @type {Box | undefined} */
  selected;
  /** @type {number | undefined} */
  frame;

  /** @param {TimelineData} data */
  constructor(data) {
    this.data = data;
    this.canvas = byId("boxes", HTMLCanvasElement);
    this.scroller = byId("tracks", HTMLElement);
    this.view = new Viewport(data.length, () => {
      this.steps.resetMenu();
      this.redraw();
    });
    this.rows = new TrackLayout(data.tracks, byId("labels", HTMLElement), () => this.redraw());
    this.search = new Search(this);
    this.steps = new Steps(this);
    for (const watch of [watchWheel, watchPointers, watchKeys, watchButtons]) watch(this);
    this.scroller.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(this.scroller);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
    this.draw();
  }

  /** Draw on the next animation frame, once however often this is called. */
  redraw() {
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  /** Draw the tracks and the ruler now. */
  draw() {
    const { canvas, scroller, view, data, selected } = this;
    this.frame = undefined;
    canvas.style.height = `${Math.min(this.rows.height, scroller.clientHeight)}px`;
    const [top, height, theme] = [scroller.scrollTop, canvas.clientHeight, readTheme(data.kinds)];
    view.width = Math.max(canvas.clientWidth, 1);
    const context = resetCanvas(canvas, view.width, height, theme);
    context.translate(0, -top);
    const painter = new Painter(context, view, theme, data.names);
    drawGrid(painter, top, height);
    for (const track of this.rows.between(top, top + height)) {
      painter.drawTrack(track);
      if (selected?.track === track) painter.outline(selected);
    }
    drawRuler(byId("ruler", HTMLCanvasElement), view, theme, data, this.steps);
    const range = byId("range", HTMLElement);
    range.textContent = `${formatTime(view.span)} in view`;
    range.title = `From ${formatTime(view.start, view.span / 100)}`;
  }

  /**
   * Return the box under the pointer or within a few pixels of it, if there is one.
   *
   * @param {MouseEvent} event
   * @returns {Box | undefined}
   */
  boxAt({ offsetX, offsetY }) {
    const { track, lane } = this.rows.laneAt(offsetY + this.scroller.scrollTop);
    const row = lane?.rowNear(this.view.time(offsetX), SLACK_PIXELS * this.view.perPixel);
    return !track || row === undefined ? undefined : { track, row };
  }

  /**
   * Show the tooltip of the box under the pointer.
   *
   * @param {MouseEvent} event
   */
  hover(event) {
    const box = this.boxAt(event);
    if (!box) return hideTooltip();
    const { title, lines } = describe(box, this.data);
    const short = title.length > MAX_TOOLTIP_LENGTH
      ? `${title.slice(0, MAX_TOOLTIP_LENGTH)}…`
      : title;
    showTooltip(event, short, lines);
  }

  /**
   * Select a box and describe it below the timeline, or with undefined select nothing.
   *
   * @param {Box | undefined} box
   */
  select(box) {
    const panel = byId("selection", HTMLElement);
    this.selected = box;
    panel.hidden = !box;
    if (box) {
      const { title, lines } = describe(box, this.data);
      panel.replaceChildren(textElement("b", title), lines.join(" · "));
    }
    this.redraw();
  }

  /** Clear the selection and the search. */
  clear() {
    this.select(undefined);
    this.search.set("");
  }

  /**
   * Zoom so that the selected box fills a fraction of the width.
   *
   * @param {number} [fraction]
   */
  fitSelected(fraction) {
    if (!this.selected) return;
    const { track, row } = this.selected;
    this.view.fit(track.start[row], track.duration[row], fraction);
  }

  /**
   * Select a box, unfold its track, and zoom and scroll to it.
   *
   * @param {Box} box
   * @param {number} fraction
   */
  goTo(box, fraction) {
    const { track, row } = box;
    const { scroller } = this;
    this.rows.reveal(track);
    this.select(box);
    this.fitSelected(fraction);
    const [top, bottom] = track.edges.slice(track.depth[row]);
    if (top < scroller.scrollTop || bottom > scroller.scrollTop + scroller.clientHeight) {
      scroller.scrollTop = top - scroller.clientHeight / 2;
    }
  }

  /** Scroll the page to the timeline, and give it the focus. */
  scrollIntoView() {
    byId("timeline", HTMLElement).scrollIntoView();
    this.canvas.focus({ preventScroll: true });
  }
}
