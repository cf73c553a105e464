"""Waiting until nodes take a login."""

import asyncio
import time
from collections.abc import Sequence
from datetime import timedelta

from hive.core import Connections, HostKeyError, Node, NodeError, format_duration

RETRY_S = 1.0


async def wait_for_ssh(nodes: Sequence[Node], timeout: timedelta) -> None:
    async with Connections() as connections:
        try:
            async with asyncio.TaskGroup() as logins:
                for node in nodes:
                    logins.create_task(_log_in(connections, node, timeout))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None


async def _log_in(connections: Connections, node: Node, timeout: timedelta) -> None:
    deadline = time.monotonic() + timeout.total_seconds()
    while True:
        try:
            await connections.to(node)
        except HostKeyError:
            raise
        except NodeError as error:
            if time.monotonic() >= deadline:
                raise NodeError(
                    f"{node.name} took no login within {format_duration(timeout)}: {error.message}",
                    remedy=error.remedy,
                ) from error
            await asyncio.sleep(RETRY_S)
        else:
            return
