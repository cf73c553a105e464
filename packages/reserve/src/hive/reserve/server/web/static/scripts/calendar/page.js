// The calendar: GPUs by time, grouped by node.
import { loadFleet, matchesNode, noGpus } from "../fleet.js";
import { remember } from "../router.js";
import { fromDate, now, startOfDay, toDate } from "../time/clock.js";
import { fill, h } from "../ui/dom.js";
import { live, outdated, repeat } from "../ui/live.js";
import { button, empty } from "../ui/components.js";
import { Desk } from "./controller.js";
import { findGpus } from "./find-dialog.js";
import { Grid } from "./grid.js";
import { watchKeyboard } from "./keyboard.js";
import { Layout } from "./layout.js";
import { myBookings } from "./my-bookings.js";
import { Period } from "./period.js";
import { watchPointer } from "./pointer.js";
import { Schedule } from "./timeline-cache.js";
import { toolbar } from "./toolbar.js";

const REFRESH_MS = 5000;
const NO_FILTERS = { model: "", search: "" };

export function calendarPage({ query, signal }) {
  let calendar;
  function render(fleet) {
    if (!fleet.some((node) => node.gpus.length)) return noGpus();
    calendar = new Calendar(fleet, query, signal);
    queueMicrotask(() => calendar.start(query.get("booking")));
    return calendar.element;
  }
  const content = live({ load: loadFleet, render, signal });
  repeat(() => (calendar ?? content).refresh(), REFRESH_MS, signal);
  return h("div.calendar", h("h1.unseen", "Calendar"), content.element);
}

class Calendar {
  #trouble = h("div.outcome");
  #nothing = empty("No GPU matches", button("Clear the filters", () => this.#update(NO_FILTERS)));

  constructor(fleet, query, signal) {
    const view = query.get("view") === "week" ? "week" : "day";
    const period = new Period(view, fromDate(query.get("date")) ?? now());
    this.fleet = fleet;
    this.settings = { period, model: query.get("model") ?? "", search: query.get("node") ?? "" };
    this.grid = new Grid({
      onday: (day) => this.#update({ period: new Period("day", day) }),
      signal,
    });
    const [goTo, refresh] = [this.#goTo.bind(this), this.refresh.bind(this)];
    this.desk = new Desk(this.grid, { fleet, goTo, refresh, signal });
    this.mine = myBookings((id) => this.desk.open(id, { seek: true }), signal);
    this.toolbar = toolbar(fleet, this.settings, {
      update: (changes) => this.#update(changes),
      onfind: () => this.#find(),
    });
    watchPointer(this.grid, this.desk, signal);
    this.element = [
      this.toolbar.element,
      this.mine.element,
      this.#trouble,
      this.#nothing,
      this.grid.element,
      this.desk.panel.element,
      watchKeyboard(this.grid, this.desk),
      help(),
    ];
  }

  /** Once it is in the document, and so has a size. */
  start(booking) {
    this.#update(this.settings);
    if (booking) this.desk.open(booking, { seek: true });
  }

  refresh() {
    return Promise.all([this.schedule.refresh(), this.mine.refresh()]);
  }

  #update(changes) {
    const { period, model, search } = Object.assign(this.settings, changes);
    const layout = new Layout(filtered(this.fleet, model, search));
    if (changes.period) this.schedule = this.#scheduleOf(period);
    this.#nothing.hidden = layout.rows.length > 0;
    this.grid.element.hidden = !layout.rows.length;
    this.desk.begin();
    this.grid.show(layout, this.schedule);
    if (changes.period && period.includes(now())) this.grid.reveal(now());
    this.toolbar.sync();
    const date = period.start !== startOfDay(now()) && toDate(period.start);
    remember({ view: period.view === "week" && "week", date, model, node: search });
  }

  #scheduleOf(period) {
    return new Schedule(period, {
      onchange: (nodes) => this.grid.redraw(nodes),
      onoutcome: (error) => fill(this.#trouble, error && outdated(error, () => this.refresh())),
    });
  }

  /** `gently` leaves the view alone if the draft is in its period. */
  #goTo({ gpus, start, end }, { gently = false } = {}) {
    const { period } = this.settings;
    const moment = end > now() ? Math.max(start, now()) : start;
    const inPeriod = start < period.end && period.start < end;
    if (inPeriod && gently) return;
    if (!inPeriod) this.#update({ period: new Period(period.view, moment) });
    if (this.grid.layout.rowOf(gpus[0]) === undefined) this.#update(NO_FILTERS);
    this.grid.reveal(moment, this.grid.layout.rowOf(gpus[0]));
  }

  async #find() {
    const draft = await findGpus(this.fleet, this.settings.model);
    if (!draft) return;
    this.#goTo(draft);
    this.desk.compose(draft);
  }
}

function filtered(fleet, model, search) {
  return fleet
    .filter((node) => matchesNode(node, search))
    .map((node) => ({ ...node, gpus: node.gpus.filter((gpu) => !model || gpu.model === model) }))
    .filter((node) => node.gpus.length);
}

function help() {
  const key = (name) => h("kbd", name);
  return h(
    "p.help",
    h(
      "span.for-mouse",
      "Drag across GPUs and hours to book. Drag a booking to move it, or its end to extend it.",
    ),
    h("span.for-touch", "Tap to book or change. Hold, then drag, for more."),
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
