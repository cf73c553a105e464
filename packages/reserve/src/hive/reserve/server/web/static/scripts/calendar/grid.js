// The scrolling grid of GPUs by time. Only the nodes in view are in the document.
import { fill, h } from "../ui/dom.js";
import { HEADING_HEIGHT, ROW_HEIGHT } from "./layout.js";
import { backdrop, nowMarker, ruler } from "./time-axis.js";
import { NodeSection } from "./node-section.js";
import { required } from "../values.js";

/** @import { FleetNode, Gpu } from "../api-types.ts" */
/** @import { Area } from "./drafts.js" */
/** @import { Layout } from "./layout.js" */
/** @import { TimelineCache } from "./timeline-cache.js" */

/**
 * A point in the grid.
 *
 * @typedef {{ row: number, gpu: Gpu, moment: number }} GridPosition
 */

const OVERSCAN_PX = 150;

/** The grid's element, with its ruler, its rows and the selection. */
export class Grid {
  /**
   * The layer above the rows that receives pointer events, so that a redraw never interrupts a
   * drag.
   */
  surface = h("div.surface");
  #corner = h("div.corner");
  #ruler = h("div.track");
  #backdrop = h("div.backdrop");
  #nowMarker = h("div.backdrop");
  #selection = h("div");
  #nodes = h("div");
  #body = h("div.rows", this.#backdrop, this.#nowMarker, this.#nodes, this.surface);
  /** @type {Map<string, NodeSection>} */
  #sections = new Map();
  /** @type {Layout | undefined} */
  #layout;
  /** @type {TimelineCache | undefined} */
  #timeline;

  /** @param {{ onday: (start: number) => void, signal: AbortSignal }} options */
  constructor({ onday, signal }) {
    this.onday = onday;
    this.surface.append(this.#selection);
    this.element = h("div.grid", {
      tabindex: 0,
      role: "application",
      "aria-label": "GPUs by time",
      "aria-describedby": "calendar-keys",
      style: { "--row": `${ROW_HEIGHT}px`, "--head": `${HEADING_HEIGHT}px` },
      onscroll: () => this.#drawVisible(),
    }, h("div.sheet", h("div.ruler", this.#corner, this.#ruler), this.#body));
    const observer = new ResizeObserver(() => this.#drawVisible());
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  /** The positions of the rows. `show` must have been called. */
  get layout() {
    return required(this.#layout);
  }

  /** The entries of the period. `show` must have been called. */
  get timeline() {
    return required(this.#timeline);
  }

  /** The days that the grid shows. */
  get period() {
    return this.timeline.period;
  }

  /**
   * Draw the grid afresh, with other rows or another period.
   *
   * @param {Layout} layout
   * @param {TimelineCache} timeline
   */
  show(layout, timeline) {
    this.#layout = layout;
    this.#timeline = timeline;
    this.#body.style.height = `${layout.height}px`;
    fill(this.#ruler, ruler(this.period, this.onday));
    fill(this.#backdrop, backdrop(this.period));
    fill(this.#nodes);
    this.#sections.clear();
    this.redraw([]);
    this.#drawVisible();
  }

  /**
   * Redraw these nodes and the marker of the current time.
   *
   * @param {FleetNode[]} nodes
   */
  redraw(nodes) {
    fill(this.#nowMarker, nowMarker(this.period));
    for (const node of nodes) this.#sections.get(node.id)?.draw();
  }

  /**
   * Outline an area, or with null remove the outline.
   *
   * @param {Area | null} area
   * @param {"draft" | "conflict" | "cursor"} [variant]
   */
  select(area, variant) {
    const inPeriod = area && area.start < this.period.end && this.period.start < area.end;
    const boxes = inPeriod &&
      this.layout.bands(area.gpus).map(({ top, height }) =>
        h("div.selection", {
          class: variant,
          style: { ...this.period.styleOf(area), top: `${top}px`, height: `${height}px` },
        })
      );
    fill(this.#selection, boxes);
  }

  /** Return the screen rectangle of the selection's first part, or else of the grid's corner. */
  selectionBox() {
    return (this.#selection.firstElementChild ?? this.#corner).getBoundingClientRect();
  }

  /** Return the screen rectangle in which rows are visible. */
  viewBox() {
    const { right: left, bottom: top } = this.#corner.getBoundingClientRect();
    const { right, bottom } = this.element.getBoundingClientRect();
    return { left, top, right, bottom };
  }

  /**
   * Return the position under the pointer, or the nearest one.
   *
   * @param {MouseEvent} event
   */
  locate({ clientX, clientY }) {
    const box = this.surface.getBoundingClientRect();
    const [y, fraction] = [clientY - box.top, (clientX - box.left) / box.width];
    const row = this.layout.rowAt(y);
    const { gpu, top } = this.layout.rows[row];
    return {
      row,
      gpu,
      onRow: y >= top,
      moment: this.period.momentAt(Math.min(Math.max(fraction, 0), 1)),
      msPerPixel: (this.period.end - this.period.start) / box.width,
    };
  }

  /**
   * Scroll just far enough to bring a moment, and optionally a row, well into view.
   *
   * @param {number} moment
   * @param {number} [row]
   */
  reveal(moment, row) {
    const [box, view] = [this.surface.getBoundingClientRect(), this.viewBox()];
    const x = box.left + this.period.fractionOf(moment) * box.width;
    const y = row === undefined ? null : box.top + this.layout.rows[row].top;
    this.element.scrollBy(
      overshoot(x, view.left + 30, view.left + (view.right - view.left) / 2),
      y === null ? 0 : overshoot(y, view.top + HEADING_HEIGHT, view.bottom - 2 * ROW_HEIGHT),
    );
  }

  #drawVisible() {
    if (!this.#layout) return;
    const { scrollTop, clientHeight } = this.element;
    const visible = this.layout.sectionsBetween(
      scrollTop - OVERSCAN_PX,
      scrollTop + clientHeight + OVERSCAN_PX,
    );
    for (const [id, section] of this.#sections) {
      if (visible.some(({ node }) => node.id === id)) continue;
      section.element.remove();
      this.#sections.delete(id);
    }
    for (const bounds of visible.filter(({ node }) => !this.#sections.has(node.id))) {
      const section = new NodeSection(bounds, this.layout, this.timeline);
      this.#sections.set(bounds.node.id, section);
      this.#nodes.append(section.element);
    }
    this.timeline.setVisibleNodes(visible.map(({ node }) => node));
  }
}

/**
 * Return how far a value is outside a range: negative below it, and zero inside it.
 *
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export function overshoot(value, low, high) {
  return value - Math.min(Math.max(value, low), high);
}
