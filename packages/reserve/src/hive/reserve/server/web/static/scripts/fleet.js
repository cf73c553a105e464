// Loads, filters and describes the server's nodes and their GPUs.
import { getAll } from "./api.js";
import { session } from "./session.js";
import { h } from "./ui/dom.js";
import { emptyState, withInlineCode } from "./ui/components.js";
import { byName, memory } from "./format.js";
import { optionsOf } from "./ui/forms.js";

/** @import { FleetNode, Gpu } from "./api-types.ts" */

/**
 * Fetch the nodes in order of name, each with the GPUs that it is known to have.
 *
 * @param {{ retired?: boolean }} [options]
 * @returns {Promise<FleetNode[]>}
 */
export async function loadFleet({ retired = false } = {}) {
  const [nodes, gpus] = await Promise.all([getAll("nodes", { retired }), getAll("gpus")]);
  const byNode = Map.groupBy(gpus, (gpu) => gpu.node_id);
  /** @type {(a: Gpu, b: Gpu) => number} */
  const byIndex = (a, b) => a.index - b.index || (a.mig_index ?? -1) - (b.mig_index ?? -1);
  return nodes
    .map((node) => ({ ...node, gpus: (byNode.get(node.id) ?? []).sort(byIndex) }))
    .sort((a, b) => byName(a.name, b.name));
}

/**
 * Return the options of a menu of GPU models, starting with "Any model".
 *
 * @param {FleetNode[]} nodes
 * @returns {[string, string][]}
 */
export function modelOptions(nodes) {
  const models = new Set(nodes.flatMap((node) => node.gpus.flatMap((gpu) => gpu.model || [])));
  return [["", "Any model"], ...optionsOf([...models].sort(byName))];
}

/**
 * Summarise GPUs by model, such as `8 × NVIDIA A100, 80 GiB`.
 *
 * @param {Gpu[]} gpus
 */
export function describeGpus(gpus) {
  /** @param {Gpu} gpu */
  const kind = (gpu) =>
    [gpu.model ?? "unknown model", gpu.memory_total_mib && memory(gpu.memory_total_mib)]
      .filter(Boolean).join(", ");
  const kinds = Map.groupBy(gpus.filter((gpu) => !gpu.parent), kind);
  return [...kinds].map(([name, members]) => `${members.length} × ${name}`).join("; ");
}

/**
 * Return whether every word of a search is part of the node's name, cluster or labels.
 *
 * @param {FleetNode} node
 * @param {string} search
 */
export function matchesNode(node, search) {
  const text = [node.name, node.cluster, ...node.labels].join(" ").toLowerCase();
  return search.toLowerCase().split(/[\s@]+/).every((word) => text.includes(word));
}

/** Build the message that a page shows when the server has no GPUs. */
export function noGpus() {
  const advice = "On the server, `hive nodes add` adds machines, and `hive cluster up` starts a " +
    "free sandbox with simulated GPUs. Machines appear here once the server has read their GPUs.";
  return emptyState(
    "No GPUs yet",
    h("p", session.isAdmin ? withInlineCode(advice) : "An admin can add machines."),
  );
}
