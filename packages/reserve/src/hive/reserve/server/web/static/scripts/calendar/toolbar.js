// The toolbar above the grid, which chooses the period and the filters.
import { modelOptions } from "../fleet.js";
import { fromDate, now, toDate } from "../time/clock.js";
import { h } from "../ui/dom.js";
import { exactInput, input, select } from "../ui/forms.js";
import { icon, iconButton } from "../ui/icons.js";
import { button, segmentedControl } from "../ui/components.js";
import { Period } from "./period.js";

/** @import { FleetNode } from "../api-types.ts" */
/** @import { Action } from "../types.ts" */
/** @import { CalendarSettings } from "./page.js" */
/** @import { ViewName } from "./period.js" */

/**
 * Build the toolbar, with a `sync` function that shows the current settings in it.
 *
 * @param {FleetNode[]} fleet
 * @param {CalendarSettings} settings
 * @param {{ update: (changes: Partial<CalendarSettings>) => void, onfind: Action }} callbacks
 */
export function toolbar(fleet, settings, { update, onfind }) {
  /** @type {(view: ViewName, moment: number) => void} */
  const show = (view, moment) => update({ period: new Period(view, moment) });
  /** @param {number} count */
  const shift = (count) => () => update({ period: settings.period.shifted(count) });
  const date = input("date", {
    type: "date",
    "aria-label": "First day",
    onchange() {
      const day = fromDate(date.value);
      if (day) show(settings.period.view, day);
    },
  });
  /** @type {[ViewName, string][]} */
  const views = [["day", "Day"], ["week", "Week"]];
  const view = segmentedControl(
    "Period",
    views,
    null,
    (chosen) => show(chosen, settings.period.start),
  );
  const model = select("model", modelOptions(fleet), settings.model, {
    "aria-label": "Model",
    onchange: () => update({ model: model.value }),
  });
  const search = exactInput("search", {
    type: "search",
    placeholder: "Node or label",
    "aria-label": "Node or label",
    oninput: () => update({ search: search.value }),
  });
  const element = h(
    "div.toolbar",
    h(
      "div.row",
      button("Today", () => show(settings.period.view, now())),
      iconButton("previous", "Earlier", shift(-1)),
      date,
      iconButton("next", "Later", shift(1)),
    ),
    view,
    h("div.row.filters", model, search),
    h("button.primary", { onclick: onfind }, icon("search"), "Find GPUs"),
  );

  function sync() {
    if (date.value !== toDate(settings.period.start)) date.value = toDate(settings.period.start);
    model.value = settings.model;
    search.value = settings.search;
    views.forEach((
      [name],
      n,
    ) => (view.children[n].ariaPressed = String(name === settings.period.view)));
  }
  return { element, sync };
}
