// Stacked bar charts. Their `parts` argument maps each key to its label. The key is also the CSS
// class that colours the part.
import { h } from "../ui/dom.js";
import { hideTooltip, showTooltip } from "../ui/tooltip.js";
import { number } from "../format.js";
import { valueTicks } from "./scales.js";
import { lastOf } from "../values.js";

/**
 * Build the legend of a stacked bar chart.
 *
 * @param {Record<string, string>} parts
 */
export function stackLegend(parts) {
  const entries = Object.entries(parts).map(([key, label]) =>
    h("span", h("i.swatch", { class: key }), label)
  );
  return h("div.legend", entries);
}

/**
 * Add up the figures of all parts.
 *
 * @template {string} K
 * @param {Record<K, string>} parts
 * @param {Record<NoInfer<K>, number>} figures
 */
export function totalOf(parts, figures) {
  return keysOf(parts).reduce((sum, key) => sum + figures[key], 0);
}

/**
 * Build one stacked bar, which runs in the direction in which its container lays it out.
 *
 * @template {string} K
 * @param {Record<K, string>} parts
 * @param {string} title
 * @param {Record<NoInfer<K>, number>} figures
 * @param {number} max The total at which the bar is full.
 */
export function stackedBar(parts, title, figures, max) {
  const keys = keysOf(parts);
  const lines = keys.map((key) => `${parts[key]}: ${number(figures[key], 1)}`);
  /** @param {PointerEvent} event */
  const onpointer = (event) => showTooltip(event, title, ...lines);
  /** @param {K} key */
  const segment = (key) =>
    h("span", { class: key, style: { "flex-basis": `${(figures[key] / max) * 100}%` } });
  return h("div.bar", {
    role: "img",
    "aria-label": `${title}. ${lines.join(", ")}`,
    onpointermove: onpointer,
    onpointerdown: onpointer,
    onpointerleave: hideTooltip,
  }, keys.filter((key) => figures[key] > 0).map(segment));
}

/**
 * Build a chart of vertical stacked bars, with a value axis.
 *
 * @template {string} K
 * @param {Record<K, string>} parts
 * @param {{ title: string, label: string, figures: Record<NoInfer<K>, number> }[]} columns
 */
export function columnChart(parts, columns) {
  const ticks = valueTicks(Math.max(...columns.map((column) => totalOf(parts, column.figures))));
  const bars = columns.map(({ title, label, figures }) =>
    h("div.column", stackedBar(parts, title, figures, lastOf(ticks)), h("span", label))
  );
  return h(
    "div.columns",
    h(
      "div.rules",
      { "aria-hidden": "true" },
      ticks.map((tick) => h("div", h("span", number(tick, 2)))),
    ),
    bars,
  );
}

/**
 * @template {string} K
 * @param {Record<K, string>} parts
 */
function keysOf(parts) {
  return /** @type {K[]} */ (Object.keys(parts));
}
