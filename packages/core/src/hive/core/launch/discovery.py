"""Finds runs by their folders on the nodes, whichever machine started them."""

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

_NODES_AT_ONCE = 256

log = logging.getLogger("hive")


@dataclass(frozen=True, kw_only=True)
class FoundRun:
    record: RunRecord
    """Its targets are the ranks that were found."""
    results: tuple[RankResult | None, ...]
    """For each of those, how it ended, or None while it runs."""
    size: int
    """How many ranks it was started with."""
    has_client: bool = False
    """Whether a client is attached to a rank that is running."""


@dataclass(frozen=True)
class _Folder:
    node: Node
    description: dict[str, Any]
    state: bytes
    started_since_boot: bool
    has_client: bool


def find_runs(nodes: Iterable[Node], *, run_id: str | None = None) -> list[FoundRun]:
    """The login's runs on these nodes, newest first. A node that cannot be read is logged."""
    if run_id is not None and not records.is_id(run_id):
        return []
    nodes = list(nodes)
    by_run: dict[str, dict[int, _Folder]] = {}
    for found in _at_their_nodes(block(_scan_all(nodes, run_id)), nodes):
        ranks = by_run.setdefault(found.description["id"], {})
        ranks.setdefault(found.description["rank"], found)
    runs = [_run([ranks[rank] for rank in sorted(ranks)]) for ranks in by_run.values()]
    return sorted(runs, key=lambda run: run.record.started_at, reverse=True)


def select_run(run_id: str, inventory: Inventory) -> list[Target]:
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
    """Remember a run that another machine started, so that `Run.open` takes it too."""
    if not (runs := find_runs(inventory, run_id=run_id)):
        return None
    (found,) = runs
    if missing := found.size - len(found.results):
        log.warning("%d of the %d ranks of run:%s were not found.", missing, found.size, run_id)
    records.save(found.record, complete=not missing)
    return found.record


async def _scan_all(nodes: list[Node], run_id: str | None) -> list[_Folder]:
    slots = asyncio.Semaphore(_NODES_AT_ONCE)

    async def scan(node: Node) -> list[_Folder]:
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
        return [found for each in await asyncio.gather(*map(scan, nodes)) for found in each]


def _parse(node: Node, listing: bytes) -> Iterator[_Folder]:
    for line in listing.splitlines():
        try:
            yield _parse_line(node, line)
        except NewerFormatError as error:
            log.warning("%s", error.one_line)
        except (DamagedDataError, ValueError):
            continue  # The folder is being created or removed.


def _parse_line(node: Node, line: bytes) -> _Folder:
    state, since_boot, client, text = line.split(b"\t", 3)

    def parse(description: dict[str, Any]) -> _Folder:
        found = _Folder(node, description, state, since_boot == b"yes", client == b"yes")
        _run([found])  # This raises if a key is missing or has the wrong type.
        return found

    source = f"The folder of a run on {node.name}"
    return parse_versioned_json(text, folder.FORMAT_VERSION, parse, source=source)


def _at_their_nodes(folders: list[_Folder], nodes: list[Node]) -> Iterator[_Folder]:
    """Nodes that share a home folder all show each other's ranks, and only its own node can tell
    how a rank is. Another machine may know that node by another name."""
    names = {node.name for node in nodes}
    for found in folders:
        name, node_id = found.description["node"], found.description["node_id"]
        own = node_id == found.node.id or name == found.node.name
        if own or (found.started_since_boot and name not in names):
            yield found


def _run(folders: list[_Folder]) -> FoundRun:
    first = folders[0].description
    targets = tuple(_target(found.node, found.description) for found in folders)
    record = RunRecord(
        id=first["id"],
        command=first["command"],
        started_at=datetime.fromisoformat(first["started_at"]),
        detached=first["detached"],
        distributed=first["distributed"],
        targets=targets,
    )
    results = (folder.parse_state(t, f.state) for t, f in zip(targets, folders, strict=True))
    has_client = any(found.has_client and found.state == b"running" for found in folders)
    return FoundRun(
        record=record, results=tuple(results), size=first["ranks"], has_client=has_client
    )


def _target(node: Node, description: dict[str, Any]) -> Target:
    if not records.is_id(description["id"]) or not isinstance(description["node_id"], str):
        raise ValueError(description)
    devices = description["devices"] and tuple(description["devices"])
    return Target(node, devices=devices, run=description["id"], rank=int(description["rank"]))
