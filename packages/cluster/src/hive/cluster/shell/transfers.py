"""One copy for each node, a few at a time. A node that fails holds up no other."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from hive.core import Connection, Connections, CopyResult, HiveError, InputError, Node, Target

FANOUT = 16

OnProgress = Callable[[Node, int, int], object]
"""Takes a node, its bytes so far, and its bytes in all as far as they are known."""


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """What a `put` or a `get` did for one node."""

    node: Node
    path: str | None = None
    """Where the files are now: on the node after a `put`, and here after a `get`."""
    files: int = 0
    bytes: int = 0
    skipped: int = 0
    """How many files were there already, unchanged."""
    kept: tuple[str, ...] = ()
    """The paths here that a `get` did not replace, because they are the user's."""
    error: str | None = None


class Tally:
    """Adds up the copies that make one node's transfer."""

    def __init__(self, node: Node, on_progress: OnProgress | None) -> None:
        self.path: str | None = None
        self._node = node
        self._on_progress = on_progress
        self._copied = CopyResult()

    def progress(self, done: int, total: int) -> None:
        if self._on_progress:
            self._on_progress(self._node, self._copied.bytes + done, self._copied.bytes + total)

    def add(self, copied: CopyResult) -> None:
        self._copied += copied

    def result(self, error: str | None = None) -> Transfer:
        return Transfer(node=self._node, path=self.path, error=error, **vars(self._copied))


def accounts(targets: Iterable[Target]) -> list[Target]:
    """Files belong to an account on a node, however many devices or ranks it has there."""
    first: dict[tuple[str, str | None], Target] = {}
    for target in targets:
        first.setdefault((target.node.name, target.login), replace(target, devices=None))
    return list(first.values())


def slots_for(fanout: int) -> asyncio.Semaphore:
    if fanout < 1:
        raise InputError(f"The fan-out must be at least 1, not {fanout}.")
    return asyncio.Semaphore(fanout)


def check_paths(paths: Sequence[str]) -> None:
    if not all(paths) or any("\0" in path for path in paths):
        raise InputError("A path cannot be empty, or hold a NUL character.")


async def on_each(
    targets: Sequence[Target],
    copy: Callable[[Target, Connection, Tally], Awaitable[None]],
    on_progress: OnProgress | None,
) -> list[Transfer]:
    async def transfer(target: Target) -> Transfer:
        tally = Tally(target.node, on_progress)
        try:
            await copy(target, await connections.to(target.node, login=target.login), tally)
        except HiveError as error:
            return tally.result(error.one_line)
        return tally.result()

    async with Connections() as connections, asyncio.TaskGroup() as group:
        tasks = [group.create_task(transfer(target)) for target in targets]
    return [task.result() for task in tasks]
