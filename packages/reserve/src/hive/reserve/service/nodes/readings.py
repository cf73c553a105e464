"""Reads nodes without delay: from the watcher's latest readings, or by skipping silent nodes."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from hive.core import (
    Connections,
    HiveError,
    Node,
    NodeReading,
    block,
    format_time,
    probe,
    probe_node,
)
from hive.reserve.domain.watcher import LatestReading
from hive.reserve.store.database import Database, Transaction

SILENT_AFTER = timedelta(milliseconds=200)
"""An SSH server on a working network sends its first byte much sooner, however slow its node is."""
LOOK_EVERY_S = 0.02


@dataclass(frozen=True, kw_only=True)
class SkippedReading(NodeReading):
    """Stands in for the reading of a node that was not waited for, and may be healthy."""


def probe_answering(nodes: Sequence[Node]) -> list[NodeReading]:
    """Read the nodes as `probe` does, but skip silent ones once another has shown a real GPU."""
    readings: dict[Node, NodeReading] = {}

    async def read(connections: Connections, node: Node) -> None:
        try:
            readings[node] = await probe_node(await connections.to(node))
        except HiveError as error:
            readings[node] = NodeReading(
                node=node, taken_at=datetime.now(UTC), error=error.one_line
            )

    def has_real_gpu() -> bool:
        return any(not gpu.simulated for reading in readings.values() for gpu in reading.devices)

    async def read_all() -> None:
        async with Connections() as connections:
            tasks = {asyncio.create_task(read(connections, node)): node for node in nodes}
            await wait_for_answering(connections, tasks, has_enough=has_real_gpu)

    block(read_all())
    now, error = datetime.now(UTC), "It was slower to answer than other nodes."
    return [
        readings.get(node) or SkippedReading(node=node, taken_at=now, error=error) for node in nodes
    ]


async def wait_for_answering(
    connections: Connections,
    tasks: Mapping[asyncio.Task[None], Node],
    *,
    has_enough: Callable[[], bool],
    slowest_s: float = math.inf,
) -> None:
    """Wait for the tasks, and cancel those that are not worth waiting for.

    Until `has_enough` is true, every task is awaited. From then on, a node that answers gets
    `slowest_s` more seconds, and one that is silent gets none.
    """
    pending = set(tasks)
    try:
        while pending and not has_enough():
            _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        deadline = time.monotonic() + slowest_s
        while time.monotonic() < deadline and not all(
            is_silent(connections, tasks[task]) for task in pending
        ):
            _, pending = await asyncio.wait(pending, timeout=LOOK_EVERY_S)
    finally:
        for task in pending:
            task.cancel()
    for task in tasks.keys() - pending:
        task.result()


def is_silent(connections: Connections, node: Node) -> bool:
    """Return whether the node has sent nothing for too long since connecting began."""
    return connections.silent_for(node) >= SILENT_AFTER


NO_ANSWER_YET = "It has not answered yet."

_NO_READING = 0, LatestReading()


@dataclass(frozen=True, kw_only=True)
class StaleReading(NodeReading):
    """Stands in for a reading that is too old. It has no devices, so their state is unknown."""


def as_reading(node: Node, latest: LatestReading | None, now: datetime) -> NodeReading:
    """Return the watcher's reading of a node if it is fresh, or else one with an error."""
    if latest and (fresh := latest.fresh(now)):
        return fresh if fresh.node is node else replace(fresh, node=node)
    error = latest.error if latest else None
    if not latest or not latest.reading:
        return NodeReading(node=node, taken_at=now, error=error or NO_ANSWER_YET)
    taken_at = latest.reading.taken_at
    stale = f"Its last reading, from {format_time(taken_at)}, is stale. {error or ''}"
    return StaleReading(node=node, taken_at=taken_at, error=stale.strip())


class WatchedNodes:
    """Reads nodes from the watcher's stored readings, and probes those that it lacks."""

    def __init__(
        self, database: Database, probe: Callable[[Sequence[Node]], list[NodeReading]] = probe
    ) -> None:
        self._database = database
        self._probe = probe
        self._cache: dict[str, tuple[int, LatestReading]] = {}

    def read(self, nodes: Sequence[Node]) -> list[NodeReading]:
        """Return a reading of each node, waiting for those that must be probed."""
        return self._read(nodes, self._probe)

    def read_answering(self, nodes: Sequence[Node]) -> list[NodeReading]:
        """Read the nodes without waiting for silent ones, which get a `SkippedReading`."""
        return self._read(nodes, probe_answering)

    def _read(
        self, nodes: Sequence[Node], probe: Callable[[Sequence[Node]], list[NodeReading]]
    ) -> list[NodeReading]:
        with self._database.transaction(write=False) as tx:
            latest = self._latest(tx, nodes) if tx.lease.holder() else {}
        unwatched = [node for node in nodes if node.id not in latest]
        probed = iter(probe(unwatched) if unwatched else ())
        return [
            as_reading(node, latest[node.id], tx.now) if node.id in latest else next(probed)
            for node in nodes
        ]

    def _latest(self, tx: Transaction, nodes: Sequence[Node]) -> dict[str, LatestReading]:
        versions = tx.readings.versions()
        cache = {
            node_id: entry
            for node_id, entry in self._cache.items()
            if versions.get(node_id) == entry[0]
        }
        if new := {node.id for node in nodes} & versions.keys() - cache.keys():
            cache |= {
                node_id: (versions[node_id], stored)
                for node_id, stored in tx.readings.latest(new).items()
            }
        for node in nodes:  # Attach the node here, so that the result is cached.
            version, stored = cache.get(node.id, _NO_READING)
            if stored.reading and stored.reading.node is not node:
                cache[node.id] = (
                    version,
                    replace(stored, reading=replace(stored.reading, node=node)),
                )
        self._cache = cache
        return {node_id: latest for node_id, (_, latest) in cache.items()}
