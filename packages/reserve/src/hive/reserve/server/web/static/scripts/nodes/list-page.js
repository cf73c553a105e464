// The nodes page, which shows the current state of every node's GPUs.
import { get } from "../api.js";
import { describeGpus, loadFleet, matchesNode, noGpus } from "../fleet.js";
import { link, replaceQuery } from "../router.js";
import { h } from "../ui/dom.js";
import { exactInput } from "../ui/forms.js";
import { liveView } from "../ui/live.js";
import {
  badge,
  button,
  emptyState,
  heading,
  meter,
  simulatedBadge,
  tile,
} from "../ui/components.js";
import { gpuNumber, measure, memory, number } from "../format.js";
import { nodePage } from "./detail-page.js";
import { describeAvailability, staleBadge, STATUSES, warnings } from "./status.js";

/** @import { Availability, FleetNode } from "../api-types.ts" */
/** @import { Route } from "../router.js" */

/**
 * A node with the state of its GPUs, and with the error if it could not be read.
 *
 * @typedef {FleetNode & { availability: Availability[], error?: string, staleSince?: string }} NodeOverview
 */

const REFRESH_MS = 5000;
const PAGE_SIZE = 24;

/**
 * Build the list of nodes, or the page of one node if the route names it.
 *
 * @param {Route} route
 */
export function nodesPage(route) {
  if (route.parts[0]) return nodePage(route.parts[0], route.signal);
  let limit = PAGE_SIZE;
  const search = exactInput("search", {
    type: "search",
    value: route.query.get("node"),
    placeholder: "Node or label",
    "aria-label": "Node or label",
    oninput() {
      replaceQuery({ node: search.value });
      content.redraw();
    },
  });
  function showMore() {
    limit += PAGE_SIZE;
    content.redraw();
  }
  /** @param {NodeOverview[]} nodes */
  function render(nodes) {
    if (!nodes.length) return noGpus();
    const matches = nodes.filter((node) => matchesNode(node, search.value));
    if (!matches.length) {
      return emptyState("No node matches", h("p", "Try a part of its name or a label."));
    }
    return [
      totals(matches.flatMap((node) => node.availability)),
      h("div.cards", matches.slice(0, limit).map(nodeCard)),
      matches.length > limit && h("div", button("Show more nodes", showMore)),
    ];
  }
  const content = liveView({ load, render, every: REFRESH_MS, signal: route.signal });
  return h("div.page", heading("Nodes", search), content.element);
}

/** @returns {Promise<NodeOverview[]>} */
async function load() {
  const fleet = await loadFleet();
  if (!fleet.length) return [];
  const { devices, unread, stale } = await get("availability");
  const byNode = Map.groupBy(devices, (gpu) => gpu.node_id);
  // A map, unlike an object, has no inherited keys that a node's name could match.
  const staleTimes = new Map(Object.entries(stale));
  const errors = new Map(unread.map(({ node, error }) => [node, error]));
  return fleet.map((node) => ({
    ...node,
    availability: byNode.get(node.id) ?? [],
    error: errors.get(node.name),
    staleSince: staleTimes.get(node.name),
  }));
}

/** @param {Availability[]} gpus */
function totals(gpus) {
  const tiles = Object.entries(STATUSES).map(([status, [label, tone]]) => {
    const count = gpus.filter((gpu) => gpu.state === status).length;
    const isShown = count > 0 || status === "free" || status === "booked";
    return isShown && tile(number(count), h("i.dot", { class: tone }), label);
  });
  return h("div.tiles", { role: "group", "aria-label": "GPUs" }, tiles);
}

/** @param {NodeOverview} node */
function nodeCard(node) {
  const title = h("a", { href: link(["nodes", node.name]), "data-key": node.id }, node.name);
  return h(
    "section.card.node-card",
    h(
      "header.row",
      h("h2", title),
      simulatedBadge(node.gpus.some((gpu) => gpu.simulated)),
      node.error && staleBadge(node.staleSince),
      node.labels.map((label) => badge(label)),
    ),
    h("p.muted", describeGpus(node.gpus) || "No GPU has been seen on it."),
    node.error && h("p.error", node.error),
    node.availability.map(gpuLine),
    warnings(node.availability),
  );
}

/** @param {Availability} availability */
function gpuLine(availability) {
  const { utilization_pct, memory_used_mib, memory_total_mib } = availability;
  const [label, tone] = STATUSES[availability.state];
  const description = [
    availability.state !== "booked" && label,
    describeAvailability(availability),
  ].filter(Boolean).join(
    availability.state === "free" ? " " : " · ",
  );
  return h(
    "div.gpu-line",
    h("b", gpuNumber(availability)),
    h("span.clipped", { title: description }, h("i.dot", { class: tone }), description),
    h("span", { title: "Utilisation" }, meter(utilization_pct, 100, measure(utilization_pct, "%"))),
    h(
      "span",
      { title: "Memory" },
      meter(memory_used_mib, memory_total_mib, memory(memory_used_mib)),
    ),
  );
}
