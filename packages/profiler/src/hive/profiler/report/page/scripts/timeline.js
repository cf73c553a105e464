// Holds the timeline's state, and joins its parts.
import { describe } from "./details.js";
import { freshContext, Painter, readTheme } from "./painter.js";
import { watchButtons, watchKeys, watchPointers, watchWheel } from "./controls.js";
import { Rows } from "./layout.js";
import { drawGrid, drawRuler } from "./ruler.js";
import { Search } from "./search.js";
import { Steps } from "./steps.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { View } from "./viewport.js";
import { element, timeText } from "./format.js";

const SLACK_PIXELS = 3;
const TOOLTIP_LETTERS = 200;

export class Timeline {
  constructor(data) {
    this.data = data;
    this.canvas = document.getElementById("boxes");
    this.scroller = document.getElementById("tracks");
    this.view = new View(data.length, () => {
      this.steps.forget();
      this.redraw();
    });
    this.rows = new Rows(data.tracks, document.getElementById("labels"), () => this.redraw());
    this.search = new Search(this);
    this.steps = new Steps(this);
    for (const watch of [watchWheel, watchPointers, watchKeys, watchButtons]) watch(this);
    this.scroller.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(this.scroller);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
    this.draw();
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { canvas, scroller, view, data, selected } = this;
    this.frame = undefined;
    canvas.style.height = `${Math.min(this.rows.height, scroller.clientHeight)}px`;
    const [top, height, theme] = [scroller.scrollTop, canvas.clientHeight, readTheme(data.kinds)];
    view.width = Math.max(canvas.clientWidth, 1);
    const context = freshContext(canvas, view.width, height, theme);
    context.translate(0, -top);
    const painter = new Painter(context, view, theme, data.names);
    drawGrid(painter, top, height);
    for (const track of this.rows.between(top, top + height)) {
      painter.track(track);
      if (selected?.track === track) painter.outline(selected);
    }
    drawRuler(document.getElementById("ruler"), view, theme, data, this.steps);
    const range = document.getElementById("range");
    range.textContent = `${timeText(view.span)} in view`;
    range.title = `From ${timeText(view.start, view.span / 100)}`;
  }

  boxAt({ offsetX, offsetY }) {
    const { track, lane } = this.rows.laneAt(offsetY + this.scroller.scrollTop);
    const row = lane?.rowNear(this.view.time(offsetX), SLACK_PIXELS * this.view.perPixel);
    return row === undefined ? undefined : { track, row };
  }

  hover(event) {
    const box = this.boxAt(event);
    if (!box) return hideTooltip();
    const { title, lines } = describe(box, this.data);
    const short = title.length > TOOLTIP_LETTERS ? `${title.slice(0, TOOLTIP_LETTERS)}…` : title;
    showTooltip(event, short, lines);
  }

  select(box) {
    const panel = document.getElementById("selection");
    this.selected = box;
    panel.hidden = !box;
    if (box) {
      const { title, lines } = describe(box, this.data);
      panel.replaceChildren(element("b", title), lines.join(" · "));
    }
    this.redraw();
  }

  clear() {
    this.select(undefined);
    this.search.set("");
  }

  fitSelected(share) {
    const { track, row } = this.selected ?? {};
    if (track) this.view.fit(track.start[row], track.duration[row], share);
  }

  goTo(box, share) {
    const { track, row } = box;
    const { scroller } = this;
    this.rows.reveal(track);
    this.select(box);
    this.fitSelected(share);
    const [top, bottom] = track.edges.slice(track.depth[row]);
    if (top < scroller.scrollTop || bottom > scroller.scrollTop + scroller.clientHeight) {
      scroller.scrollTop = top - scroller.clientHeight / 2;
    }
  }

  bringIntoSight() {
    document.getElementById("timeline").scrollIntoView();
    this.canvas.focus({ preventScroll: true });
  }
}
