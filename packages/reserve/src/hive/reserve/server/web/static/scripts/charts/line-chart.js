// A chart of values over time. Where nothing is known the line has a gap.
import { fill, h, svg } from "../ui/dom.js";
import { hideTooltip, showTooltip } from "../ui/tooltip.js";
import { number } from "../format.js";
import { timeTicks, valueTicks } from "./scales.js";

const HEIGHT = 170;
const MARGIN = { top: 8, right: 20, bottom: 22, left: 38 };

/** Each of the `times` has one of the `labels`, and a value or null in each of the `series`. */
export function lineChart(chart) {
  const plot = h("div.plot");
  new ResizeObserver(([{ contentRect: { width } }], observer) => {
    if (!plot.isConnected) observer.disconnect();
    else if (width) fill(plot, drawing(chart, width));
  }).observe(plot);
  const caption = h("figcaption", h("h3", chart.title), h("span.muted", chart.unit));
  return h("figure.chart", caption, plot, legend(chart.series));
}

function legend(series) {
  return h("div.legend", series.map((one) => h("span", swatch(one), one.name)));
}

function swatch({ hue }) {
  return h("i.swatch", { style: { "--hue": hue } });
}

function drawing(chart, width) {
  const { start, end, series, times } = chart;
  const known = series.flatMap((one) => one.values).filter(Number.isFinite);
  const ticks = valueTicks(known.reduce((a, b) => Math.max(a, b), chart.most ?? 0));
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (at) => MARGIN.left + ((at - start) / (end - start)) * (right - MARGIN.left);
  const y = (value) => bottom - (value / ticks.at(-1)) * (bottom - MARGIN.top);
  const marker = svg("line.marker", { y1: MARGIN.top, y2: bottom });

  function point(event) {
    const distances = times.map((at) => Math.abs(x(at) - event.offsetX));
    const n = distances.indexOf(Math.min(...distances));
    if (n < 0) return;
    marker.setAttribute("transform", `translate(${x(times[n])})`);
    const line = (one) => [swatch(one), `${one.name}: ${number(one.values[n], 1)} ${chart.unit}`];
    showTooltip(event, chart.labels[n], ...series.map(line));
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
    series.map((one) =>
      svg("path.line", { d: path(chart, one, x, y), style: { "--hue": one.hue } })
    ),
    !known.length && svg("text.time", { x: width / 2, y: bottom / 2 - 8 }, "Not reported"),
    marker,
    svg("rect.sensor", {
      width,
      height: HEIGHT,
      onpointermove: point,
      onpointerdown: point,
      onpointerleave: hideTooltip,
    }),
  );
}

function path({ times, longestStep }, { values }, x, y) {
  const joined = (n) => Number.isFinite(values[n - 1]) && times[n] - times[n - 1] <= longestStep;
  const to = (value, n) => `${x(times[n]).toFixed(1)} ${y(value).toFixed(1)}`;
  // The line of no length shows a lone value as a dot.
  const step = (value, n) => (joined(n) ? `L${to(value, n)}` : `M${to(value, n)}h0`);
  return values.map((value, n) => (Number.isFinite(value) ? step(value, n) : "")).join("");
}

function summary({ title, unit, series }) {
  const last = (one) => `${one.name} ${number(one.values.findLast(Number.isFinite), 1)}`;
  return `${title}, last in ${unit}: ${series.map(last).join(", ")}`;
}
