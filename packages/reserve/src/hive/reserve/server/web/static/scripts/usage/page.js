// GPU-hours: booked against used.
import { get } from "../api.js";
import { columnChart, stack, stackLegend, totalOf } from "../charts/stacks.js";
import { remember } from "../router.js";
import { iso } from "../time/clock.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { card, empty, heading, segments, simulatedBadge, tile } from "../ui/parts.js";
import { table } from "../ui/tables.js";
import { measure, money, number } from "../ui/words.js";
import { columnsOf, PERIODS } from "./periods.js";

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

/** The columns go by node, since a user can be in several groups and would count in each. */
async function load({ period, by }) {
  const report = async ({ start, end = null }, by) =>
    (await get("reports/usage", { start: iso(start), end: iso(end), by })).rows;
  const columns = columnsOf(PERIODS.get(period));
  const [rows, ...parts] = await Promise.all([
    report({ start: columns[0].start }, by),
    ...columns.map((column) => report(column, "node")),
  ]);
  return { by, rows, columns: columns.map((column, n) => ({ ...column, rows: parts[n] })) };
}

/** Simulated GPUs are never added to real ones. */
function render({ by, rows, columns }) {
  if (!rows.length) {
    return empty(
      "Nothing was booked or used",
      h("p", "Hours count here as they pass. Try a longer period."),
    );
  }
  return [...Map.groupBy(rows, (row) => row.simulated)].map(([simulated, own]) => {
    const nodesOf = (column) => column.rows.filter((row) => row.simulated === simulated);
    const bars = columns.map((column) => ({ ...column, figures: sum(nodesOf(column)) }));
    return [
      totals(columns.flatMap(nodesOf), simulated),
      card(["GPU-hours ", simulatedBadge(simulated)], columnChart(PARTS, bars), stackLegend(PARTS)),
      card([`By ${by} `, simulatedBadge(simulated)], ranking(by, own)),
    ];
  });
}

function sum(rows) {
  const of = (key) => [key, rows.reduce((total, row) => total + row[key], 0)];
  return Object.fromEntries(["booked", ...Object.keys(PARTS)].map(of));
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
    rows.some(hasCost) && costTile(rows),
  );
}

function hasCost(row) {
  return row.idle_cost !== null;
}

function costTile(rows) {
  const known = rows.filter(hasCost).reduce((total, row) => total + row.idle_cost, 0);
  const isWhole = rows.every((row) => hasCost(row) || !row.idle);
  return tile(money(known), isWhole ? "for idle hours" : "or more for idle hours");
}

function ranking(by, rows) {
  const most = Math.max(...rows.map((row) => totalOf(PARTS, row)));
  const nameOf = (row) => row.name ?? (by === "group" ? "In no group" : "Unknown");
  const figures = {
    Booked: (row) => hours(row.booked),
    Used: (row) => hours(row.used),
    Idle: (row) => hours(row.idle),
    "Share used": shareUsed,
    Unbooked: (row) => hours(row.unbooked),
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
