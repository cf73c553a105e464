// The calendar page, which shows GPUs by time, grouped by node.
import { loadFleet, matchesNode, noGpus } from "../fleet.js";
import { replaceQuery } from "../router.js";
import { fromDate, now, startOfDay, toDate } from "../time/clock.js";
import { fill, h } from "../ui/dom.js";
import { liveView, outdatedNotice, poll } from "../ui/live.js";
import { button, emptyState } from "../ui/components.js";
import { CalendarController } from "./controller.js";
import { findGpus } from "./find-dialog.js";
import { Grid } from "./grid.js";
import { watchKeyboard } from "./keyboard.js";
import { Layout } from "./layout.js";
import { myBookings } from "./my-bookings.js";
import { Period } from "./period.js";
import { watchPointer } from "./pointer.js";
import { TimelineCache } from "./timeline-cache.js";
import { toolbar } from "./toolbar.js";

/** @import { FleetNode } from "../api-types.ts" */
/** @import { Route } from "../router.js" */
/** @import { Area } from "./drafts.js" */

/**
 * The period and the filters that the user has chosen.
 *
 * @typedef {{ period: Period, model: string, search: string }} CalendarSettings
 */

const REFRESH_MS = 5000;
const NO_FILTERS = { model: "", search: "" };

/**
 * Build the calendar page, with the period and the filters that the route names.
 *
 * @param {Route} route
 */
export function calendarPage({ query, signal }) {
  /** @type {Calendar | undefined} */
  let calendar;
  /** @param {FleetNode[]} fleet */
  function render(fleet) {
    if (!fleet.some((node) => node.gpus.length)) return noGpus();
    const created = (calendar = new Calendar(fleet, query, signal));
    queueMicrotask(() => created.start(Number(query.get("booking"))));
    return created.element;
  }
  const content = liveView({ load: () => loadFleet(), render, signal });
  poll(() => (calendar ?? content).refresh(), REFRESH_MS, signal);
  return h("div.calendar", h("h1.visually-hidden", "Calendar"), content.element);
}

/** Connects the toolbar, the grid, its data and the controller. */
class Calendar {
  #errorArea = h("div.feedback");
  #noMatches = emptyState(
    "No GPU matches",
    button("Clear the filters", () => this.#update(NO_FILTERS)),
  );

  /**
   * @param {FleetNode[]} fleet
   * @param {URLSearchParams} query
   * @param {AbortSignal} signal
   */
  constructor(fleet, query, signal) {
    const view = query.get("view") === "week" ? "week" : "day";
    const period = new Period(view, fromDate(query.get("date")) ?? now());
    this.fleet = fleet;
    /** @type {CalendarSettings} */
    this.settings = { period, model: query.get("model") ?? "", search: query.get("node") ?? "" };
    this.timeline = this.#createTimeline(period);
    this.grid = new Grid({
      onday: (day) => this.#update({ period: new Period("day", day) }),
      signal,
    });
    const [goTo, refresh] = [this.#goTo.bind(this), this.refresh.bind(this)];
    this.controller = new CalendarController(this.grid, { fleet, goTo, refresh, signal });
    this.myBookings = myBookings((id) => this.controller.open(id, { scrollTo: true }), signal);
    this.toolbar = toolbar(fleet, this.settings, {
      update: (changes) => this.#update(changes),
      onfind: () => this.#find(),
    });
    watchPointer(this.grid, this.controller, signal);
    this.element = [
      this.toolbar.element,
      this.myBookings.element,
      this.#errorArea,
      this.#noMatches,
      this.grid.element,
      this.controller.panel.element,
      watchKeyboard(this.grid, this.controller),
      helpText(),
    ];
  }

  /**
   * Draw the calendar. Call this once it is in the document, and so has a size.
   *
   * @param {number} booking The id of a booking to open, or 0 for none.
   */
  start(booking) {
    this.#update(this.settings);
    if (booking) this.controller.open(booking, { scrollTo: true });
  }

  /** Reload the entries and the user's own bookings. */
  refresh() {
    return Promise.all([this.timeline.refresh(), this.myBookings.refresh()]);
  }

  /** @param {Partial<CalendarSettings>} changes */
  #update(changes) {
    const { period, model, search } = Object.assign(this.settings, changes);
    const layout = new Layout(filterFleet(this.fleet, model, search));
    if (changes.period) this.timeline = this.#createTimeline(period);
    this.#noMatches.hidden = layout.rows.length > 0;
    this.grid.element.hidden = !layout.rows.length;
    this.controller.clearSelection();
    this.grid.show(layout, this.timeline);
    if (changes.period && period.includes(now())) this.grid.reveal(now());
    this.toolbar.sync();
    const date = period.start !== startOfDay(now()) && toDate(period.start);
    replaceQuery({ view: period.view === "week" && "week", date, model, node: search });
  }

  /**
   * @param {Period} period
   * @returns {TimelineCache}
   */
  #createTimeline(period) {
    return new TimelineCache(period, {
      onchange: (nodes) => this.grid.redraw(nodes),
      onload: (error) =>
        fill(this.#errorArea, error !== null && outdatedNotice(error, () => this.refresh())),
    });
  }

  /**
   * Scroll to an area, changing the period and clearing the filters if they hide it.
   *
   * @param {Area} area
   * @param {{ onlyIfOutside?: boolean }} [options] Whether to stay put if the area is in the
   *   current period.
   */
  #goTo({ gpus, start, end }, { onlyIfOutside = false } = {}) {
    const { period } = this.settings;
    const moment = end > now() ? Math.max(start, now()) : start;
    const inPeriod = start < period.end && period.start < end;
    if (inPeriod && onlyIfOutside) return;
    if (!inPeriod) this.#update({ period: new Period(period.view, moment) });
    if (this.grid.layout.rowOf(gpus[0]) === undefined) this.#update(NO_FILTERS);
    this.grid.reveal(moment, this.grid.layout.rowOf(gpus[0]));
  }

  async #find() {
    const draft = await findGpus(this.fleet, this.settings.model);
    if (!draft) return;
    this.#goTo(draft);
    this.controller.openNewBooking(draft);
  }
}

/**
 * @param {FleetNode[]} fleet
 * @param {string} model
 * @param {string} search
 */
function filterFleet(fleet, model, search) {
  return fleet
    .filter((node) => matchesNode(node, search))
    .map((node) => ({ ...node, gpus: node.gpus.filter((gpu) => !model || gpu.model === model) }))
    .filter((node) => node.gpus.length);
}

function helpText() {
  /** @param {string} name */
  const key = (name) => h("kbd", name);
  return h(
    "p.help",
    h(
      "span.for-mouse",
      "Drag across GPUs and hours to book. Drag a booking to move it, or its end to extend it.",
    ),
    h("span.for-touch", "Tap to book or to change a booking. Hold and drag to select more."),
    h(
      "span.for-mouse",
      { id: "calendar-keys" },
      key("Arrows"),
      " move, ",
      key("Shift"),
      " selects, ",
      key("Enter"),
      " books or opens.",
    ),
  );
}
