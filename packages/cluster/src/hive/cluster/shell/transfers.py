"""Runs one copy for each node and collects the results. A failed node delays no other."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from hive.core import Connection, Connections, CopyResult, HiveError, InputError, Node, Target

FANOUT = 16

OnProgress = Callable[[Node, int, int], object]
"""A function that receives a node, its bytes copied so far, and its known total of bytes."""


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """What a `put` or a `get` did for one node.

    Attributes:
        node: The node.
        path: Where the files are: on the node after a `put`, and local after a `get`.
        files: The number of files copied.
        bytes: The number of bytes copied.
        skipped: The number of files that were already there, unchanged.
        kept: The local paths that a `get` did not replace, because the user made or edited them.
        error: Why the copy failed, or None if it succeeded.
    """

    node: Node
    path: str | None = None
    files: int = 0
    bytes: int = 0
    skipped: int = 0
    kept: tuple[str, ...] = ()
    error: str | None = None


class TransferCounter:
    """Adds up the copies that make one node's transfer."""

    def __init__(self, node: Node, on_progress: OnProgress | None) -> None:
        self.path: str | None = None
        self._node = node
        self._on_progress = on_progress
        self._copied = CopyResult()

    def progress(self, done: int, total: int) -> None:
        """Report the current copy's progress, added to that of the finished ones."""
        if self._on_progress:
            self._on_progress(self._node, self._copied.bytes + done, self._copied.bytes + total)

    def add(self, copied: CopyResult) -> None:
        """Count a finished copy."""
        self._copied += copied

    def result(self, error: str | None = None) -> Transfer:
        """Return the totals as the node's transfer."""
        return Transfer(node=self._node, path=self.path, error=error, **vars(self._copied))


def one_per_account(targets: Iterable[Target]) -> list[Target]:
    """Return one target for each account on a node, however many devices or ranks it has there."""
    first: dict[tuple[str, str | None], Target] = {}
    for target in targets:
        first.setdefault((target.node.name, target.login), replace(target, devices=None))
    return list(first.values())


def fanout_semaphore(fanout: int) -> asyncio.Semaphore:
    """Return a semaphore that lets `fanout` copies run at a time."""
    if fanout < 1:
        raise InputError(f"The fan-out must be at least 1, not {fanout}.")
    return asyncio.Semaphore(fanout)


def check_paths(paths: Sequence[str]) -> None:
    """Raise InputError if a path is empty or contains a NUL character."""
    if not all(paths) or any("\0" in path for path in paths):
        raise InputError("A path cannot be empty, or hold a NUL character.")


async def on_each(
    targets: Sequence[Target],
    copy: Callable[[Target, Connection, TransferCounter], Awaitable[None]],
    on_progress: OnProgress | None,
) -> list[Transfer]:
    """Run `copy` for all targets at once, and return their transfers with any errors inside."""

    async def transfer(target: Target) -> Transfer:
        counter = TransferCounter(target.node, on_progress)
        try:
            await copy(target, await connections.to(target.node, login=target.login), counter)
        except HiveError as error:
            return counter.result(error.one_line)
        return counter.result()

    async with Connections() as connections, asyncio.TaskGroup() as group:
        tasks = [group.create_task(transfer(target)) for target in targets]
    return [task.result() for task in tasks]
