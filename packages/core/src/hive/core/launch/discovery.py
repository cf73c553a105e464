"""Finds runs by their folders on the nodes, no matter which machine started them."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from hive.core.domain.nodes import Node, Target
from hive.core.domain.runs import RankResult, RunRecord
from hive.core.errors import DamagedDataError, HiveError, InputError, NewerFormatError, did_you_mean
from hive.core.event_loop import block
from hive.core.inventory.loader import Inventory
from hive.core.launch import folder, records
from hive.core.remote import shell
from hive.core.remote.pool import Connections
from hive.core.versioned_json import parse_versioned_json

_MAX_CONCURRENT_NODES = 256

log = logging.getLogger("hive")


@dataclass(frozen=True, kw_only=True)
class FoundRun:
    """A run that `find_runs` discovered on some nodes.

    Attributes:
        record: The run's description. Its targets are the ranks that were found.
        results: For each of those ranks, its result, or None while it is running.
        size: The number of ranks that the run was started with.
        has_client: Whether a client is attached to a running rank.
    """

    record: RunRecord
    results: tuple[RankResult | None, ...]
    size: int
    has_client: bool = False


@dataclass(frozen=True)
class _RankFolder:
    node: Node
    description: dict[str, Any]
    state: bytes
    started_since_boot: bool
    has_client: bool


def find_runs(nodes: Iterable[Node], *, run_id: str | None = None) -> list[FoundRun]:
    """Find the runs of the login account on some nodes.

    Args:
        nodes: The nodes to search. One that cannot be read is logged and skipped.
        run_id: The id of the only run to look for.

    Returns:
        The runs, newest first.
    """
    if run_id is not None and not records.is_id(run_id):
        return []
    nodes = list(nodes)
    by_run: dict[str, dict[int, _RankFolder]] = {}
    for rank_folder in _on_own_node(block(_scan_all(nodes, run_id)), nodes):
        ranks = by_run.setdefault(rank_folder.description["id"], {})
        ranks.setdefault(rank_folder.description["rank"], rank_folder)
    runs = [_found_run([ranks[rank] for rank in sorted(ranks)]) for ranks in by_run.values()]
    return sorted(runs, key=lambda run: run.record.started_at, reverse=True)


def select_run(run_id: str, inventory: Inventory) -> list[Target]:
    """Resolve the selector `run:ID` to the targets of that run."""
    if not (record := records.find(run_id) or _adopt(run_id, inventory)):
        remedy = did_you_mean(f"run:{run_id}", (f"run:{r.id}" for r in records.recent_runs()))
        raise InputError(f"No node has a run '{run_id}'.", remedy=remedy)
    targets = []
    for target in record.targets:
        node = inventory.by_id(target.node.id)
        if not node and not target.node.local:
            raise InputError(f"run:{run_id} was on {target.node.name}, which is no longer a node.")
        targets.append(replace(target, node=node or target.node))
    return targets


def _adopt(run_id: str, inventory: Inventory) -> RunRecord | None:
    """Save a record of a run that another machine started, so that `Run.open` can find it."""
    if not (runs := find_runs(inventory, run_id=run_id)):
        return None
    (run,) = runs
    if missing := run.size - len(run.results):
        log.warning("%d of the %d ranks of run:%s were not found.", missing, run.size, run_id)
    records.save(run.record, complete=not missing)
    return run.record


async def _scan_all(nodes: list[Node], run_id: str | None) -> list[_RankFolder]:
    slots = asyncio.Semaphore(_MAX_CONCURRENT_NODES)

    async def scan(node: Node) -> list[_RankFolder]:
        script = f"hive_runs={shell.quote_path(folder.runs_folder(node))}\n"
        script += shell.assign(wanted=run_id) + folder.scripts("folder")
        script += folder.scripts("list_runs")
        try:
            async with slots:
                connection = await connections.to(node)
                listing = await connection.run(script, timeout=folder.COMMAND_TIMEOUT)
        except HiveError as error:
            log.warning("%s", error.one_line)
            return []
        return list(_parse(node, listing.stdout))

    async with Connections() as connections:
        return [
            rank_folder
            for folders in await asyncio.gather(*map(scan, nodes))
            for rank_folder in folders
        ]


def _parse(node: Node, listing: bytes) -> Iterator[_RankFolder]:
    for line in listing.splitlines():
        try:
            yield _parse_line(node, line)
        except NewerFormatError as error:
            log.warning("%s", error.one_line)
        except (DamagedDataError, ValueError):
            continue  # The folder is being created or removed.


def _parse_line(node: Node, line: bytes) -> _RankFolder:
    state, since_boot, client, text = line.split(b"\t", 3)

    def parse(description: dict[str, Any]) -> _RankFolder:
        rank_folder = _RankFolder(node, description, state, since_boot == b"yes", client == b"yes")
        _found_run([rank_folder])  # This raises if a key is missing or has the wrong type.
        return rank_folder

    source = f"The folder of a run on {node.name}"
    return parse_versioned_json(text, folder.FORMAT_VERSION, parse, source=source)


def _on_own_node(folders: list[_RankFolder], nodes: list[Node]) -> Iterator[_RankFolder]:
    """Keep only the folders that were read on the node where their rank runs.

    Nodes that share a home folder all list each other's ranks, but only a rank's own node can tell
    its state. The machine that started the run may know that node by another name.
    """
    names = {node.name for node in nodes}
    for rank_folder in folders:
        name, node_id = rank_folder.description["node"], rank_folder.description["node_id"]
        is_own_node = node_id == rank_folder.node.id or name == rank_folder.node.name
        if is_own_node or (rank_folder.started_since_boot and name not in names):
            yield rank_folder


def _found_run(folders: list[_RankFolder]) -> FoundRun:
    first = folders[0].description
    targets = tuple(_target(rank_folder.node, rank_folder.description) for rank_folder in folders)
    record = RunRecord(
        id=first["id"],
        command=first["command"],
        started_at=datetime.fromisoformat(first["started_at"]),
        detached=first["detached"],
        distributed=first["distributed"],
        targets=targets,
    )
    results = (folder.parse_state(t, f.state) for t, f in zip(targets, folders, strict=True))
    has_client = any(
        rank_folder.has_client and rank_folder.state == b"running" for rank_folder in folders
    )
    return FoundRun(
        record=record, results=tuple(results), size=first["ranks"], has_client=has_client
    )


def _target(node: Node, description: dict[str, Any]) -> Target:
    if not records.is_id(description["id"]) or not isinstance(description["node_id"], str):
        raise ValueError(description)
    devices = description["devices"] and tuple(description["devices"])
    return Target(node, devices=devices, run=description["id"], rank=int(description["rank"]))
