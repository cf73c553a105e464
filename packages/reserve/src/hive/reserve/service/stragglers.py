"""Waiting for work on several nodes, without being held up by those that have gone silent."""

import asyncio
import time
from collections.abc import Callable, Mapping
from datetime import timedelta

from hive.core import Connections, Node

SILENT_AFTER = timedelta(milliseconds=200)
"""An SSH server on a working network sends its first byte much sooner, however slow its node is."""
LOOK_EVERY_S = 0.02


async def wait_for_answering(
    connections: Connections,
    tasks: Mapping[asyncio.Task[None], Node],
    *,
    has_enough: Callable[[], bool],
    slowest_s: float,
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


def is_silent(connections: Connections, node: Node) -> bool:
    return connections.silent_for(node) >= SILENT_AFTER
