// Every node, with how its GPUs stand now.
import { get } from "../api.js";
import { describeGpus, loadFleet, matchesNode, noGpus } from "../fleet.js";
import { link, remember } from "../router.js";
import { h } from "../ui/dom.js";
import { exactInput } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { badge, button, empty, heading, meter, simulatedBadge, tile } from "../ui/components.js";
import { gpuNumber, measure, memory, number } from "../format.js";
import { nodePage } from "./detail-page.js";
import { outlook, staleBadge, STATUSES, warnings } from "./status.js";

const REFRESH_MS = 5000;
const AT_ONCE = 24;

export function nodesPage(route) {
  if (route.parts[0]) return nodePage(route.parts[0], route.signal);
  let most = AT_ONCE;
  const search = exactInput("search", {
    type: "search",
    value: route.query.get("node"),
    placeholder: "Node or label",
    "aria-label": "Node or label",
    oninput() {
      remember({ node: search.value });
      content.redraw();
    },
  });
  function showMore() {
    most += AT_ONCE;
    content.redraw();
  }
  function render(nodes) {
    if (!nodes.length) return noGpus();
    const found = nodes.filter((node) => matchesNode(node, search.value));
    if (!found.length) {
      return empty("No node matches", h("p", "Try a part of its name or a label."));
    }
    return [
      totals(found.flatMap((node) => node.standing)),
      h("div.cards", found.slice(0, most).map(nodeCard)),
      found.length > most && h("div", button("Show more nodes", showMore)),
    ];
  }
  const content = live({ load, render, every: REFRESH_MS, signal: route.signal });
  return h("div.page", heading("Nodes", search), content.element);
}

async function load() {
  const fleet = await loadFleet();
  if (!fleet.length) return [];
  const { gpus, unread, stale } = await get("availability");
  const byNode = Map.groupBy(gpus, (one) => one.sighting.gpu.node_id);
  return fleet.map((node) => ({
    ...node,
    standing: byNode.get(node.id) ?? [],
    error: new Map(Object.entries(unread)).get(node.name),
    staleSince: stale[node.name],
  }));
}

function totals(gpus) {
  const byStatus = Map.groupBy(gpus, (one) => one.status);
  const count = ([status, [label, tone]]) =>
    (byStatus.has(status) || ["free", "booked"].includes(status)) &&
    tile(number(byStatus.get(status)?.length ?? 0), h("i.dot", { class: tone }), label);
  return h(
    "div.tiles",
    { role: "group", "aria-label": "GPUs" },
    Object.entries(STATUSES).map(count),
  );
}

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
    node.standing.map(gpuLine),
    warnings(node.standing),
  );
}

function gpuLine(one) {
  const { gpu, utilization_pct, memory_used_mib } = one.sighting;
  const [label, tone] = STATUSES[one.status];
  const words = [one.status !== "booked" && label, outlook(one)].filter(Boolean).join(
    one.status === "free" ? " " : " · ",
  );
  return h(
    "div.gpu-line",
    h("b", gpuNumber(gpu)),
    h("span.clipped", { title: words }, h("i.dot", { class: tone }), words),
    h("span", { title: "Utilisation" }, meter(utilization_pct, 100, measure(utilization_pct, "%"))),
    h(
      "span",
      { title: "Memory" },
      meter(memory_used_mib, gpu.memory_total_mib, memory(memory_used_mib)),
    ),
  );
}
