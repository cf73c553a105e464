"""Waiting for work on several nodes, without being held up by those that have gone silent."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from hive.core import Connections, HiveError, Node, NodeReading, block, probe_node

SILENT_AFTER = timedelta(milliseconds=200)
"""An SSH server on a working network sends its first byte much sooner, however slow its node is."""
LOOK_EVERY_S = 0.02


@dataclass(frozen=True, kw_only=True)
class SkippedReading(NodeReading):
    """In place of the reading of a node that was not waited for, and that may yet be healthy."""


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
        return any(not gpu.simulated for one in readings.values() for gpu in one.devices)

    async def read_all() -> None:
        async with Connections() as connections:
            tasks = {asyncio.create_task(read(connections, node)): node for node in nodes}
            await wait_for_answering(connections, tasks, has_enough=has_real_gpu)

    block(read_all())
    now, error = datetime.now(UTC), "It was slower to answer than other nodes."
    return [readings.get(n) or SkippedReading(node=n, taken_at=now, error=error) for n in nodes]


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
    return connections.silent_for(node) >= SILENT_AFTER
