"""Helpers that wait for nodes to accept SSH logins, and run one task on each of them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta

from hive.core import (
    Connection,
    Connections,
    HiveError,
    HostKeyError,
    Node,
    NodeError,
    block,
    fold_names,
    format_duration,
)

RETRY_S = 1.0


async def wait_for_ssh(
    nodes: Sequence[Node], timeout: timedelta, report: Callable[[str], None]
) -> None:
    """Wait until every node accepts a login, and raise the error of the first that does not."""
    waiting = [node.name for node in nodes]

    async def log_in(node: Node) -> None:
        await _log_in(connections, node, timeout)
        waiting.remove(node.name)
        if waiting:
            report(f"{fold_names(waiting)}: waiting for SSH")

    report(f"{fold_names(waiting)}: waiting for SSH")
    async with Connections() as connections:
        try:
            async with asyncio.TaskGroup() as logins:
                for node in nodes:
                    logins.create_task(log_in(node))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None


async def _log_in(connections: Connections, node: Node, timeout: timedelta) -> None:
    import tenacity

    def may_be_booting(error: BaseException) -> bool:
        # A booting node may answer before it has been given the host key that we expect.
        is_wrong_key = isinstance(error, HostKeyError) and not node.host_key
        return isinstance(error, NodeError) and not is_wrong_key

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(may_be_booting),
        wait=tenacity.wait_fixed(RETRY_S),
        stop=tenacity.stop_after_delay(timeout),
        reraise=True,
    )
    try:
        await retrying(connections.to, node)
    except NodeError as error:
        if not may_be_booting(error):
            raise
        raise NodeError(
            f"{node.name} accepted no login within {format_duration(timeout)}: {error.message}",
            remedy=error.remedy,
        ) from error


def on_each(
    nodes: Sequence[Node], work: Callable[[Connection], Awaitable[None]]
) -> dict[Node, HiveError]:
    """Run `work` on all nodes at once, and return the errors of those on which it failed."""
    failures = {}

    async def run_on(connections: Connections, node: Node) -> None:
        try:
            await work(await connections.to(node))
        except HiveError as error:
            failures[node] = error

    async def run_on_all() -> None:
        async with Connections() as connections:
            await asyncio.gather(*(run_on(connections, node) for node in nodes))

    block(run_on_all())
    return {node: failures[node] for node in nodes if node in failures}


def raise_failures(summary: str, failures: Mapping[Node, HiveError]) -> None:
    """Raise one error that names all the failed nodes and the first cause, if any failed."""
    if first := next(iter(failures.values()), None):
        names = fold_names(node.name for node in failures)
        raise HiveError(f"{summary} on {names}. {first.message}", remedy=first.remedy) from first
