// The scrolling grid of GPUs by time. Only the nodes in sight are in the document.
import { fill, h } from "../ui/dom.js";
import { HEAD, ROW } from "./layout.js";
import { backdrop, present, ruler } from "./time-axis.js";
import { Section } from "./node-section.js";

const AHEAD_PX = 150;

export class Grid {
  /** Lies over the rows and takes the pointer, so that drawing them anew disturbs no gesture. */
  surface = h("div.surface");
  #corner = h("div.corner");
  #ruler = h("div.track");
  #backdrop = h("div.backdrop");
  #present = h("div.backdrop");
  #selection = h("div");
  #nodes = h("div");
  #body = h("div.rows", this.#backdrop, this.#present, this.#nodes, this.surface);
  #sections = new Map();

  constructor({ onday, signal }) {
    this.onday = onday;
    this.surface.append(this.#selection);
    this.element = h("div.grid", {
      tabindex: 0,
      role: "application",
      "aria-label": "GPUs by time",
      "aria-describedby": "calendar-keys",
      style: { "--row": `${ROW}px`, "--head": `${HEAD}px` },
      onscroll: () => this.#drawInSight(),
    }, h("div.sheet", h("div.ruler", this.#corner, this.#ruler), this.#body));
    const observer = new ResizeObserver(() => this.#drawInSight());
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  get period() {
    return this.schedule.period;
  }

  show(layout, schedule) {
    Object.assign(this, { layout, schedule });
    this.#body.style.height = `${layout.height}px`;
    fill(this.#ruler, ruler(this.period, this.onday));
    fill(this.#backdrop, backdrop(this.period));
    fill(this.#nodes);
    this.#sections.clear();
    this.redraw([]);
    this.#drawInSight();
  }

  redraw(nodes) {
    fill(this.#present, present(this.period));
    for (const node of nodes) this.#sections.get(node.id)?.draw();
  }

  /** Outline some GPUs for a time, or nothing. `look` is draft, clash or cursor. */
  select(area, look) {
    const box = ({ top, height }) =>
      h("div.selection", {
        class: look,
        style: { ...this.period.place(area), top: `${top}px`, height: `${height}px` },
      });
    const inPeriod = area && area.start < this.period.end && this.period.start < area.end;
    fill(this.#selection, inPeriod && this.layout.bands(area.gpus).map(box));
  }

  /** Where on the screen the selection begins, or else the grid. */
  selectionBox() {
    return (this.#selection.firstChild ?? this.#corner).getBoundingClientRect();
  }

  /** The part of the screen in which rows show. */
  viewBox() {
    const { right: left, bottom: top } = this.#corner.getBoundingClientRect();
    const { right, bottom } = this.element.getBoundingClientRect();
    return { left, top, right, bottom };
  }

  /** What is under the pointer, or nearest to it. */
  locate({ clientX, clientY }) {
    const box = this.surface.getBoundingClientRect();
    const [y, share] = [clientY - box.top, (clientX - box.left) / box.width];
    const row = this.layout.rowAt(y);
    const { gpu, top } = this.layout.rows[row];
    return {
      row,
      gpu,
      onRow: y >= top,
      moment: this.period.momentAt(Math.min(Math.max(share, 0), 1)),
      pixel: (this.period.end - this.period.start) / box.width,
    };
  }

  /** Scroll as little as brings this moment, and this row if one is given, well into sight. */
  reveal(moment, row) {
    const [box, view] = [this.surface.getBoundingClientRect(), this.viewBox()];
    const x = box.left + this.period.shareOf(moment) * box.width;
    const y = box.top + this.layout.rows[row]?.top;
    this.element.scrollBy(
      beyond(x, view.left + 30, view.left + (view.right - view.left) / 2),
      beyond(y, view.top + HEAD, view.bottom - 2 * ROW) || 0,
    );
  }

  #drawInSight() {
    if (!this.layout) return;
    const { scrollTop, clientHeight } = this.element;
    const wanted = this.layout.sectionsBetween(
      scrollTop - AHEAD_PX,
      scrollTop + clientHeight + AHEAD_PX,
    );
    for (const [id, section] of this.#sections) {
      if (wanted.some(({ node }) => node.id === id)) continue;
      section.element.remove();
      this.#sections.delete(id);
    }
    for (const place of wanted.filter(({ node }) => !this.#sections.has(node.id))) {
      const section = new Section(place, this.layout, this.schedule);
      this.#sections.set(place.node.id, section);
      this.#nodes.append(section.element);
    }
    this.schedule.want(wanted.map(({ node }) => node));
  }
}

/** How far a value lies outside a range, below zero if it is under it. */
export function beyond(value, low, high) {
  return value - Math.min(Math.max(value, low), high);
}
