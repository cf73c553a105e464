// The server's nodes and their GPUs.
import { getAll } from "./api.js";
import { session } from "./session.js";
import { h } from "./ui/dom.js";
import { empty, prose } from "./ui/components.js";
import { byName, gpuNumber, memory } from "./format.js";

/** Nodes in the order of their names, each with the `gpus` that it is known to have. */
export async function loadFleet({ retired = false } = {}) {
  const [nodes, gpus] = await Promise.all([getAll("nodes", { retired }), getAll("gpus")]);
  const byNode = Map.groupBy(gpus, (gpu) => gpu.node_id);
  const inOrder = (a, b) => a.index - b.index || (a.mig_index ?? -1) - (b.mig_index ?? -1);
  return nodes
    .map((node) => ({ ...node, gpus: (byNode.get(node.id) ?? []).sort(inOrder) }))
    .sort((a, b) => byName(a.name, b.name));
}

export function gpuName(gpu) {
  return `${gpu.node}/${gpuNumber(gpu)}`;
}

/** Options for a select, the first of which is any model. */
export function modelOptions(nodes) {
  const models = new Set(nodes.flatMap((node) => node.gpus.map((gpu) => gpu.model)));
  return [["", "Any model"], ...[...models].filter(Boolean).sort(byName).map((one) => [one, one])];
}

/** Such as `8 × NVIDIA A100, 80 GiB`. */
export function describeGpus(gpus) {
  const kind = (gpu) =>
    [gpu.model ?? "unknown model", gpu.memory_total_mib && memory(gpu.memory_total_mib)]
      .filter(Boolean).join(", ");
  const kinds = Map.groupBy(gpus.filter((gpu) => !gpu.parent), kind);
  return [...kinds].map(([name, own]) => `${own.length} × ${name}`).join("; ");
}

/** Whether each word typed is part of its name, its cluster's or a label. */
export function matchesNode(node, search) {
  const text = [node.name, node.cluster, ...node.labels].join(" ").toLowerCase();
  return search.toLowerCase().split(/[\s@]+/).every((word) => text.includes(word));
}

export function noGpus() {
  const advice = "On the server, `hive nodes add` adds machines, and `hive cluster up` starts a " +
    "free sandbox with simulated GPUs. They appear here once they have been read.";
  return empty(
    "No GPUs yet",
    h("p", session.isAdmin ? prose(advice) : "An admin can add machines."),
  );
}
