// GPU-hours: booked against used.
import { get } from "../api.js";
import { columnChart, stack, stackLegend, totalOf } from "../charts/bar-chart.js";
import { remember } from "../router.js";
import { iso, zone } from "../time/clock.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { card, empty, heading, segments, simulatedBadge, tile } from "../ui/components.js";
import { table } from "../ui/tables.js";
import { measure, money, number } from "../format.js";
import { PERIODS } from "./periods.js";

const PARTS = {
  used: "Booked and used",
  idle: "Booked and idle",
  unwatched: "Booked while not watched",
  unbooked: "Used without a booking",
};
const GROUPINGS = new Map([["user", "User"], ["group", "Group"], ["node", "Node"]]);

export function usagePage({ query, signal }) {
  const known = (
    options,
    name,
  ) => (options.has(query.get(name)) ? query.get(name) : [...options.keys()][0]);
  const settings = { period: known(PERIODS, "period"), by: known(GROUPINGS, "by") };
  const content = live({ load: () => load({ ...settings }), render, signal });
  const chooser = (label, name, options) =>
    segments(label, options, settings[name], (chosen) => {
      remember(Object.assign(settings, { [name]: chosen }));
      content.refresh();
    });
  const periods = [...PERIODS].map(([key, { name }]) => [key, name]);
  const choosers = [chooser("By", "by", [...GROUPINGS]), chooser("Period", "period", periods)];
  return h("div.page", heading("Usage", choosers), content.element);
}

/** The tiles and the chart go by node, since a user in several groups would count in each. */
async function load({ period, by }) {
  const { start, per, label, title } = PERIODS.get(period);
  const nodes = await get("reports/usage", { start: iso(start()), by: "node", per, zone });
  const { rows } = by === "node"
    ? nodes
    : await get("reports/usage", { start: nodes.start, end: nodes.end, by });
  const columns = nodes.parts.map((part) => ({
    label: label(Date.parse(part.start)),
    title: title(Date.parse(part.start)),
    rows: part.rows,
  }));
  return { by, rows, nodes: nodes.rows, columns };
}

/** Simulated GPUs are never added to real ones. */
function render({ by, rows, nodes, columns }) {
  if (!nodes.length) {
    return empty(
      "Nothing was booked or used",
      h("p", "Hours count here as they pass. Try a longer period."),
    );
  }
  return [...Map.groupBy(nodes, (row) => row.simulated)].map(([simulated, own]) => {
    const alike = (all) => all.filter((row) => row.simulated === simulated);
    const bars = columns.map((column) => ({ ...column, figures: sum(alike(column.rows)) }));
    return [
      totals(own, simulated),
      card(["GPU-hours ", simulatedBadge(simulated)], columnChart(PARTS, bars), stackLegend(PARTS)),
      card([`By ${by} `, simulatedBadge(simulated)], ranking(by, alike(rows))),
    ];
  });
}

function sum(rows) {
  const of = (key) => [key, rows.reduce((total, row) => total + row[key], 0)];
  return Object.fromEntries(["booked", "free", ...Object.keys(PARTS)].map(of));
}

/** Of the time that was watched: what nobody saw is not idle. */
function shareUsed({ used, idle }) {
  return measure((100 * used) / (used + idle), "%");
}

function totals(rows, simulated) {
  const figures = sum(rows);
  return h(
    "div.tiles",
    tile(hours(figures.booked), `${simulated ? "simulated " : ""}GPU-hours booked`),
    tile(hours(figures.used), "of those used"),
    tile(shareUsed(figures), "used, of what was watched"),
    tile(hours(figures.unbooked), "used without a booking"),
    tile(hours(figures.free), "left free"),
    rows.some(hasCost) && costTile(rows),
  );
}

function hasCost(row) {
  return row.idle_cost !== null;
}

function costTile(rows) {
  const known = rows.filter(hasCost).reduce((total, row) => total + row.idle_cost, 0);
  const isWhole = rows.every((row) => hasCost(row) || !(row.idle || row.free));
  return tile(money(known), `${isWhole ? "" : "or more "}for idle and free hours`);
}

function ranking(by, rows) {
  if (!rows.length) return h("p.muted", "Nothing was booked or used.");
  const most = Math.max(...rows.map((row) => totalOf(PARTS, row)));
  const nameOf = (row) => row.name ?? (by === "group" ? "In no group" : "Unknown");
  const figures = {
    Booked: (row) => hours(row.booked),
    Used: (row) => hours(row.used),
    Idle: (row) => hours(row.idle),
    Unwatched: (row) => hours(row.unwatched),
    "Share used": shareUsed,
    Unbooked: (row) => hours(row.unbooked),
    ...(by === "node" && { Free: (row) => hours(row.free) }),
    ...(rows.some(hasCost) && { "Idle cost": (row) => money(row.idle_cost) }),
  };
  return table(`Usage by ${by}`, rows, {
    [GROUPINGS.get(by)]: nameOf,
    "GPU-hours": (row) => stack(PARTS, nameOf(row), row, most),
    ...figures,
  }, { numeric: Object.keys(figures) });
}

function hours(count) {
  return number(count, count < 1 ? 2 : Number(count < 100));
}
