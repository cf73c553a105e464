"""Formats clusters and plans as JSON, as tables and as sentences."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from hive import core
from hive.core import cli

if TYPE_CHECKING:
    from hive.cluster import Cluster, Plan, Quote, Status
    from hive.core import Node

_NODE_KEYS = (
    *("name", "id", "rank", "state", "address", "port", "user", "key", "host_key"),
    *("peer_address", "jump", "expires_at", "hourly_price"),
)


def names_of(nodes: Iterable[Node]) -> str:
    """Return the nodes' names in folded form, such as `train-[0-3]`."""
    return core.fold_names(node.name for node in nodes)


def describe(
    cluster: Cluster,
    nodes: Sequence[Node] | None,
    status: Status | None,
    *,
    error: str | None = None,
) -> dict[str, Any]:
    """Return a cluster's JSON document. `nodes` and `status` are None if the provider failed."""
    running = [node for node in nodes or () if node.state in ("pending", "running")]
    prices = [node.hourly_price for node in running]
    return {
        "name": cluster.name,
        "provider": cluster.spec.provider,
        "region": getattr(cluster.spec, "region", None),
        "state": None if nodes is None else _state(nodes),
        **{key: getattr(status, key, None) for key in ("owner", "created_at", "cost")},
        "hourly_price": None if nodes is None or None in prices else sum(filter(None, prices)),
        "expires_at": min(filter(None, (node.expires_at for node in running)), default=None),
        "nodes": nodes and [{key: getattr(node, key) for key in _NODE_KEYS} for node in nodes],
        "spec": cluster.spec.model_dump(mode="json"),
        "error": error,
    }


def describe_plan(cluster: Cluster, plan: Plan, quote: Quote | None) -> dict[str, Any]:
    """Return the JSON document that `up --dry-run` prints."""
    lifetime = quote and quote.lifetime
    return {
        "name": cluster.name,
        "launch": _new_names(cluster, plan),
        "start": [node.name for node in plan.start],
        "remove": [node.name for node in plan.remove],
        "details": dict(quote.details) if quote else {},
        "hourly_price": quote.hourly_price if quote else 0,
        "lifetime_s": round(lifetime.total_seconds()) if lifetime else None,
        "worst_case": quote.worst_case if quote else 0,
        "warnings": quote.warnings if quote else [],
    }


def plan_lines(cluster: Cluster, plan: Plan, quote: Quote | None) -> list[str]:
    """Return the lines that show a plan's steps and, if there is a quote, its price."""
    steps = {
        "launch": core.fold_names(_new_names(cluster, plan)),
        "start": names_of(plan.start),
        "remove": names_of(plan.remove),
    }
    summary = "; ".join(f"{verb} {names}" for verb, names in steps.items() if names)
    if not summary and cluster.spec.files:
        summary = "copy any `files` that have changed"
    rows = {**quote.details, **_costs(quote)} if quote else {}
    return [
        f"Plan for {cluster.name}: {summary or 'nothing to do'}.",
        *(f"  {subject:<11} {text}" for subject, text in rows.items()),
    ]


def _new_names(cluster: Cluster, plan: Plan) -> list[str]:
    return [f"{cluster.name}-{rank}" for rank in plan.launch]


def _costs(quote: Quote) -> dict[str, str]:
    price = quote.hourly_price
    hourly = "unknown" if price is None else f"{core.format_money(price)} an hour"
    worst = "no limit"
    if quote.lifetime:
        worst = "unknown" if quote.worst_case is None else core.format_money(quote.worst_case)
    return {"price": f"{hourly}, without disks and traffic", "worst case": worst}


def print_clusters(clusters: Sequence[dict[str, Any]]) -> None:
    """Print the table of `ls`, followed by each cluster's error or next step."""
    if not clusters:
        cli.note("There are no clusters. `hive cluster up` starts a free sandbox on this machine.")
        return
    rows = [_row(cluster) for cluster in clusters]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    cells = ([row[column] for column in columns] for row in rows)
    cli.print_table(columns, cells, right=("HOURLY", "COST"))
    for cluster in clusters:
        if cluster["error"]:
            cli.warn(f"{cluster['name']}: {cluster['error']}")
        elif hint := _hint(cluster["name"], cluster["state"], cluster["region"]):
            cli.note(hint)


def _hint(name: str, state: str, region: str | None) -> str | None:
    if state in ("running", "pending", "stopping"):
        return None
    if state == "empty":
        where = f" --region {region}" if region else ""
        return f"`hive cluster down {name}{where}` removes what is left of {name}."
    if state == "stopped":
        return f"{name} keeps its disks until `hive cluster down {name}`; `start` resumes it."
    return f"To bring {name} back, run `hive cluster up` with its spec; `down {name}` removes it."


def summarize(cluster: Cluster, applied: Plan) -> str:
    """Return the sentence that says what `up` changed."""
    changes = {
        "launched": [node for node in cluster.nodes if node.rank in applied.launch],
        "started": applied.start,
        "updated the files of": applied.update,
        "removed": applied.remove,
    }
    summary = "; ".join(f"{verb} {names_of(nodes)}" for verb, nodes in changes.items() if nodes)
    gpus = _gpus(cluster.spec.model_dump())
    return (
        f"{cluster.name} is up{f' (GPUs: {gpus})' if gpus else ''}: {summary or 'nothing changed'}."
    )


def _state(nodes: Sequence[Node]) -> str | None:
    states = {node.state for node in nodes}
    return states.pop() if len(states) == 1 else "mixed" if states else "empty"


def _row(cluster: dict[str, Any]) -> dict[str, str | None]:
    nodes, state, created_at = cluster["nodes"] or [], cluster["state"], cluster["created_at"]
    if state == "mixed":
        counts = Counter(node["state"] for node in nodes)
        state = ", ".join(f"{count} {name}" for name, count in counts.items())
    return {
        "NAME": cluster["name"],
        "PROVIDER": " ".join(filter(None, (cluster["provider"], cluster["region"]))),
        "STATE": state or "unknown",
        "NODES": core.fold_names(node["name"] for node in nodes) or None,
        "GPUS": _gpus(cluster["spec"]),
        "OWNER": cluster["owner"] and re.split("[:/]", cluster["owner"])[-1],
        "AGE": created_at and core.format_duration(datetime.now(UTC) - created_at),
        "STOPS": cluster["expires_at"] and core.format_time(cluster["expires_at"]),
        "HOURLY": _money(cluster["hourly_price"]) if created_at else None,
        "COST": _money(cluster["cost"]) if created_at else None,
    }


def _money(amount: float | None) -> str:
    return "unknown" if amount is None else core.format_money(amount)


def _gpus(spec: dict[str, Any]) -> str | None:
    count = spec.get("simulated_gpus")
    return f"{count} simulated per node" if count else None
