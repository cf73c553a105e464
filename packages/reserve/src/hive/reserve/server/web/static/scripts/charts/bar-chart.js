// Stacked bars. `parts` has the label of each key, which is also the class that colours it.
import { h } from "../ui/dom.js";
import { hideTooltip, showTooltip } from "../ui/tooltip.js";
import { number } from "../format.js";
import { valueTicks } from "./scales.js";

export function stackLegend(parts) {
  const entry = ([key, label]) => h("span", h("i.swatch", { class: key }), label);
  return h("div.legend", Object.entries(parts).map(entry));
}

export function totalOf(parts, figures) {
  return Object.keys(parts).reduce((sum, key) => sum + figures[key], 0);
}

/** Its pieces take their share of `most`, in whichever direction its container lays them out. */
export function stack(parts, title, figures, most) {
  const keys = Object.keys(parts);
  const lines = keys.map((key) => `${parts[key]}: ${number(figures[key], 1)}`);
  const point = (event) => showTooltip(event, title, ...lines);
  const piece = (key) =>
    h("span", { class: key, style: { "flex-basis": `${(figures[key] / most) * 100}%` } });
  return h("div.bar", {
    role: "img",
    "aria-label": `${title}. ${lines.join(", ")}`,
    onpointermove: point,
    onpointerdown: point,
    onpointerleave: hideTooltip,
  }, keys.filter((key) => figures[key] > 0).map(piece));
}

/** Each column has a `title`, a short `label` and its `figures`. */
export function columnChart(parts, columns) {
  const ticks = valueTicks(Math.max(...columns.map((one) => totalOf(parts, one.figures))));
  const column = ({ title, label, figures }) =>
    h("div.column", stack(parts, title, figures, ticks.at(-1)), h("span", label));
  return h(
    "div.columns",
    h(
      "div.rules",
      { "aria-hidden": "true" },
      ticks.map((one) => h("div", h("span", number(one, 2)))),
    ),
    columns.map(column),
  );
}
