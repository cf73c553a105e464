"""Clusters as JSON, as a table and in a sentence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from hive import core
from hive.core import cli

if TYPE_CHECKING:
    from hive.cluster import Cluster, Plan
    from hive.core import Node

_NODE_KEYS = ("name", "id", "rank", "state", "address", "port", "user", "key", "host_key")


def names_of(nodes: Iterable[Node]) -> str:
    return core.fold_names(node.name for node in nodes)


def describe(
    cluster: Cluster, nodes: Sequence[Node] | None, *, error: str | None = None
) -> dict[str, Any]:
    return {
        "name": cluster.name,
        "provider": cluster.spec.provider,
        "state": None if nodes is None else _state(nodes),
        "nodes": nodes and [{key: getattr(node, key) for key in _NODE_KEYS} for node in nodes],
        "spec": cluster.spec.model_dump(mode="json"),
        "error": error,
    }


def print_clusters(clusters: Sequence[dict[str, Any]]) -> None:
    if not clusters:
        cli.note("There are no clusters. `hive cluster up` starts a free sandbox on this machine.")
        return
    cli.print_table(["NAME", "PROVIDER", "STATE", "NODES", "GPUS"], map(_row, clusters))
    for cluster in clusters:
        if cluster["error"]:
            cli.warn(f"{cluster['name']}: {cluster['error']}")
        elif cluster["state"] != "running":
            cli.note(f"To bring {cluster['name']} back, run `hive cluster up` with its spec.")


def summarize(cluster: Cluster, done: Plan) -> str:
    changes = {
        "launched": [node for node in cluster.nodes if node.rank in done.launch],
        "started": done.start,
        "removed": done.remove,
    }
    told = "; ".join(f"{verb} {names_of(nodes)}" for verb, nodes in changes.items() if nodes)
    gpus = _gpus(cluster.spec.model_dump())
    return f"{cluster.name} is up{f' (GPUs: {gpus})' if gpus else ''}: {told or 'nothing changed'}."


def _state(nodes: Sequence[Node]) -> str | None:
    states = {node.state for node in nodes}
    return states.pop() if len(states) == 1 else "mixed" if states else "empty"


def _row(cluster: dict[str, Any]) -> list[str | None]:
    nodes, state = cluster["nodes"] or [], cluster["state"]
    if state == "mixed":
        counts = Counter(node["state"] for node in nodes)
        state = ", ".join(f"{count} {name}" for name, count in counts.items())
    names = core.fold_names(node["name"] for node in nodes) or None
    return [cluster["name"], cluster["provider"], state or "unknown", names, _gpus(cluster["spec"])]


def _gpus(spec: dict[str, Any]) -> str | None:
    count = spec.get("simulated_gpus")
    return f"{count} simulated per node" if count else None
