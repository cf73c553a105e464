// The usage page, which compares booked GPU-hours with used ones.
import { get } from "../api.js";
import { columnChart, stackedBar, stackLegend, totalOf } from "../charts/bar-chart.js";
import { replaceQuery } from "../router.js";
import { iso, zone } from "../time/clock.js";
import { h } from "../ui/dom.js";
import { liveView } from "../ui/live.js";
import {
  card,
  emptyState,
  heading,
  segmentedControl,
  simulatedBadge,
  tile,
} from "../ui/components.js";
import { table } from "../ui/tables.js";
import { measure, money, number } from "../format.js";
import { PERIODS } from "./periods.js";
import { required } from "../values.js";

/** @import { UsageReport, UsageRow } from "../api-types.ts" */
/** @import { Route } from "../router.js" */
/** @import { Columns } from "../ui/tables.js" */
/** @import { UsagePeriod } from "./periods.js" */

/**
 * What the rows of the table stand for.
 *
 * @typedef {UsageReport["by"]} Grouping
 */

/**
 * The GPU-hours of one or more rows, by how they were spent.
 *
 * @typedef {Pick<UsageRow, "booked" | "free" | keyof typeof PARTS>} Hours
 */

const PARTS = {
  used: "Booked and used",
  idle: "Booked and idle",
  unwatched: "Booked while not watched",
  unbooked: "Used without a booking",
};
/** @type {[Grouping, string][]} */
const GROUPINGS = [["user", "User"], ["group", "Group"], ["node", "Node"]];

/**
 * Build the usage page, with the period and the grouping that the route names.
 *
 * @param {Route} route
 */
export function usagePage({ query, signal }) {
  let period = PERIODS.find(({ key }) => key === query.get("period")) ?? PERIODS[0];
  let [by] = GROUPINGS.find(([key]) => key === query.get("by")) ?? GROUPINGS[0];
  const content = liveView({ load: () => load(period, by), render, signal });
  function update() {
    replaceQuery({ period: period.key, by });
    content.refresh();
  }
  const choosers = [
    segmentedControl("By", GROUPINGS, by, (chosen) => {
      by = chosen;
      update();
    }),
    segmentedControl("Period", PERIODS.map((option) => [option, option.name]), period, (chosen) => {
      period = chosen;
      update();
    }),
  ];
  return h("div.page", heading("Usage", choosers), content.element);
}

/**
 * Fetch the report for a period.
 *
 * The tiles and the chart use the rows by node, since a user in several groups would count once in
 * each group.
 *
 * @param {UsagePeriod} period
 * @param {Grouping} by
 */
async function load({ start, per, label, title }, by) {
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

/**
 * Show real and simulated GPUs separately, so that their hours are never added together.
 *
 * @param {Awaited<ReturnType<typeof load>>} data
 */
function render({ by, rows, nodes, columns }) {
  if (!nodes.length) {
    return emptyState(
      "Nothing was booked or used",
      h("p", "Only hours that have passed are counted. Try a longer period."),
    );
  }
  return [...Map.groupBy(nodes, (row) => row.simulated)].map(([simulated, nodeRows]) => {
    /** @param {UsageRow[]} allRows */
    const ofSameKind = (allRows) => allRows.filter((row) => row.simulated === simulated);
    const bars = columns.map((column) => ({ ...column, figures: sum(ofSameKind(column.rows)) }));
    return [
      totals(nodeRows, simulated),
      card(["GPU-hours ", simulatedBadge(simulated)], columnChart(PARTS, bars), stackLegend(PARTS)),
      card([`By ${by} `, simulatedBadge(simulated)], usageTable(by, ofSameKind(rows))),
    ];
  });
}

/**
 * @param {UsageRow[]} rows
 * @returns {Hours}
 */
function sum(rows) {
  /** @param {keyof Hours} key */
  const total = (key) => rows.reduce((subtotal, row) => subtotal + row[key], 0);
  return {
    booked: total("booked"),
    free: total("free"),
    used: total("used"),
    idle: total("idle"),
    unwatched: total("unwatched"),
    unbooked: total("unbooked"),
  };
}

/**
 * Format the used hours as a percentage of the watched ones. Unwatched hours are not idle.
 *
 * @param {Hours} hours
 */
function shareUsed({ used, idle }) {
  return measure((100 * used) / (used + idle), "%");
}

/**
 * @param {UsageRow[]} rows
 * @param {boolean} simulated
 */
function totals(rows, simulated) {
  const figures = sum(rows);
  return h(
    "div.tiles",
    tile(formatHours(figures.booked), `${simulated ? "simulated " : ""}GPU-hours booked`),
    tile(formatHours(figures.used), "of those used"),
    tile(shareUsed(figures), "used, of what was watched"),
    tile(formatHours(figures.unbooked), "used without a booking"),
    tile(formatHours(figures.free), "left free"),
    rows.some(hasCost) && costTile(rows),
  );
}

/** @param {UsageRow} row */
function hasCost(row) {
  return row.idle_cost !== null;
}

/** @param {UsageRow[]} rows */
function costTile(rows) {
  const knownCost = rows.reduce((total, row) => total + (row.idle_cost ?? 0), 0);
  const isComplete = rows.every((row) => hasCost(row) || !(row.idle || row.free));
  return tile(money(knownCost), `${isComplete ? "" : "or more "}for idle and free hours`);
}

/**
 * @param {Grouping} by
 * @param {UsageRow[]} rows
 */
function usageTable(by, rows) {
  if (!rows.length) return h("p.muted", "Nothing was booked or used.");
  const max = Math.max(...rows.map((row) => totalOf(PARTS, row)));
  /** @param {UsageRow} row */
  const nameOf = (row) => row.name ?? (by === "group" ? "In no group" : "Unknown");
  /** @type {Columns<UsageRow>} */
  const figures = {
    Booked: (row) => formatHours(row.booked),
    Used: (row) => formatHours(row.used),
    Idle: (row) => formatHours(row.idle),
    Unwatched: (row) => formatHours(row.unwatched),
    "Share used": shareUsed,
    Unbooked: (row) => formatHours(row.unbooked),
    ...(by === "node" && { Free: (row) => formatHours(row.free) }),
    ...(rows.some(hasCost) && { "Idle cost": (row) => money(row.idle_cost) }),
  };
  const [, nameHeading] = required(GROUPINGS.find(([key]) => key === by));
  return table(`Usage by ${by}`, rows, {
    [nameHeading]: nameOf,
    "GPU-hours": (row) => stackedBar(PARTS, nameOf(row), row, max),
    ...figures,
  }, { numeric: Object.keys(figures) });
}

/** @param {number} count */
function formatHours(count) {
  return number(count, count < 1 ? 2 : Number(count < 100));
}
