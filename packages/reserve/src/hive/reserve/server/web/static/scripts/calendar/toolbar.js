// The controls above the grid.
import { modelOptions } from "../fleet.js";
import { fromDate, now, toDate } from "../time/clock.js";
import { h } from "../ui/dom.js";
import { exactInput, input, select } from "../ui/forms.js";
import { icon, iconButton } from "../ui/icons.js";
import { button, segments } from "../ui/components.js";
import { Period } from "./period.js";

/** `settings` has the `period`, `model` and `search` of now, and `update` changes some of them. */
export function toolbar(fleet, settings, { update, onfind }) {
  const show = (view, moment) => update({ period: new Period(view, moment) });
  const shift = (count) => () => update({ period: settings.period.shifted(count) });
  const date = input("date", {
    type: "date",
    "aria-label": "First day",
    onchange: () => fromDate(date.value) && show(settings.period.view, fromDate(date.value)),
  });
  const views = [["day", "Day"], ["week", "Week"]];
  const view = segments("Period", views, null, (chosen) => show(chosen, settings.period.start));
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
    views.forEach(([name], n) => (view.children[n].ariaPressed = name === settings.period.view));
  }
  return { element, sync };
}
