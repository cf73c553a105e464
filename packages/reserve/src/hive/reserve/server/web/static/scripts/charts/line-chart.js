// A line chart of values over time. A line has a gap where its value is unknown.
import { fill, h, svg } from "../ui/dom.js";
import { hideTooltip, showTooltip } from "../ui/tooltip.js";
import { number } from "../format.js";
import { timeTicks, valueTicks } from "./scales.js";
import { isNumber, lastOf } from "../values.js";

/**
 * One line of a chart.
 *
 * @typedef {object} Series
 * @property {string} name
 * @property {number} hue
 * @property {(number | null)[]} values One for each of the chart's times. Null or NaN means
 *   unknown.
 */

/**
 * The data of a line chart.
 *
 * @typedef {object} LineChart
 * @property {string} title
 * @property {string} unit
 * @property {number} start
 * @property {number} end
 * @property {number[]} times
 * @property {string[]} labels The tooltip's heading for each time.
 * @property {number} maxGap Points further apart than this are not joined.
 * @property {number} [max] The value axis reaches at least this high.
 * @property {Series[]} series
 */

/**
 * Converts a time or a value to a coordinate in pixels.
 *
 * @typedef {(value: number) => number} Scale
 */

const HEIGHT = 170;
const MARGIN = { top: 8, right: 20, bottom: 22, left: 38 };

/**
 * Build a chart that redraws itself to fit its width.
 *
 * @param {LineChart} chart
 */
export function lineChart(chart) {
  const plot = h("div.plot");
  new ResizeObserver(([{ contentRect: { width } }], observer) => {
    if (!plot.isConnected) observer.disconnect();
    else if (width) fill(plot, draw(chart, width));
  }).observe(plot);
  const caption = h("figcaption", h("h3", chart.title), h("span.muted", chart.unit));
  return h("figure.chart", caption, plot, legend(chart.series));
}

/** @param {Series[]} series */
function legend(series) {
  return h("div.legend", series.map((line) => h("span", swatch(line), line.name)));
}

/** @param {Series} series */
function swatch({ hue }) {
  return h("i.swatch", { style: { "--hue": hue } });
}

/**
 * @param {LineChart} chart
 * @param {number} width
 */
function draw(chart, width) {
  const { start, end, series, times } = chart;
  const knownValues = series.flatMap((line) => line.values).filter(isNumber);
  const ticks = valueTicks(knownValues.reduce((a, b) => Math.max(a, b), chart.max ?? 0));
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  /** @type {Scale} */
  const x = (at) => MARGIN.left + ((at - start) / (end - start)) * (right - MARGIN.left);
  /** @type {Scale} */
  const y = (value) => bottom - (value / lastOf(ticks)) * (bottom - MARGIN.top);
  const marker = svg("line.marker", { y1: MARGIN.top, y2: bottom });

  /** @param {PointerEvent} event */
  function onpointer(event) {
    const distances = times.map((at) => Math.abs(x(at) - event.offsetX));
    const n = distances.indexOf(Math.min(...distances));
    if (n < 0) return;
    marker.setAttribute("transform", `translate(${x(times[n])})`);
    const lines = series.map((
      line,
    ) => [swatch(line), `${line.name}: ${number(line.values[n], 1)} ${chart.unit}`]);
    showTooltip(event, chart.labels[n], ...lines);
  }

  return svg(
    "svg",
    { width, height: HEIGHT, role: "img", "aria-label": summary(chart) },
    ticks.map((value) => [
      svg("line.rule", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
      svg("text.value", { x: MARGIN.left - 6, y: y(value) }, number(value, 2)),
    ]),
    timeTicks(start, end, width / 70).map(([at, label]) =>
      svg("text.time", { x: x(at), y: HEIGHT - 5 }, label)
    ),
    series.map((line) =>
      svg("path.line", { d: pathOf(chart, line, x, y), style: { "--hue": line.hue } })
    ),
    !knownValues.length && svg("text.time", { x: width / 2, y: bottom / 2 - 8 }, "Not reported"),
    marker,
    svg("rect.hit-area", {
      width,
      height: HEIGHT,
      onpointermove: onpointer,
      onpointerdown: onpointer,
      onpointerleave: hideTooltip,
    }),
  );
}

/**
 * @param {LineChart} chart
 * @param {Series} series
 * @param {Scale} x
 * @param {Scale} y
 */
function pathOf({ times, maxGap }, { values }, x, y) {
  /** @param {number} n */
  const isJoined = (n) => isNumber(values[n - 1]) && times[n] - times[n - 1] <= maxGap;
  /** @type {(value: number, n: number) => string} */
  const coordinates = (value, n) => `${x(times[n]).toFixed(1)} ${y(value).toFixed(1)}`;
  // A line of zero length shows an isolated value as a dot.
  /** @type {(value: number, n: number) => string} */
  const step = (
    value,
    n,
  ) => (isJoined(n) ? `L${coordinates(value, n)}` : `M${coordinates(value, n)}h0`);
  return values.map((value, n) => (isNumber(value) ? step(value, n) : "")).join("");
}

/**
 * Describe a chart for screen readers.
 *
 * @param {LineChart} chart
 */
function summary({ title, unit, series }) {
  const latest = series.map(({ name, values }) =>
    `${name} ${number(values.findLast(isNumber), 1)}`
  );
  return `${title}, latest values in ${unit}: ${latest.join(", ")}`;
}
