"""Holds the ranks of a distributed run back until all of them are ready."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from hive.core.domain.nodes import Target
from hive.core.errors import HiveError
from hive.core.launch.distributed import Peer, rank_variables

T = TypeVar("T")


class StartBarrier:
    """A barrier that opens once all of `together` are ready, or at once if that is empty."""

    def __init__(self, together: Sequence[Target], parameter_servers: int = 0) -> None:
        self._parameter_servers = parameter_servers
        self._count = len(together)
        self._peers: dict[int, Peer] = {}
        self._variables: list[dict[str, str]] = []
        self._released = asyncio.Event()
        self._abort_reason: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def abort(self, reason: str) -> None:
        """Abort the start, so that every rank that has not passed yet fails with this reason."""
        if not self._abort_reason.done():
            self._abort_reason.set_result(reason)
        self._released.set()

    def check(self) -> None:
        """Raise `HiveError` if the start has been aborted."""
        if self._abort_reason.done():
            raise HiveError(self._abort_reason.result())

    async def unless_aborted(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await preparatory work such as connecting, and cancel it if the start is aborted."""
        self.check()
        task = asyncio.ensure_future(work())
        futures: list[asyncio.Future[Any]] = [task, self._abort_reason]
        try:
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
            await asyncio.wait([task])
        if task.cancelled():
            self.check()
        return task.result()

    async def wait(self, target: Target, facts: str) -> dict[str, str]:
        """Wait for the other ranks, and return the variables by which this one finds them."""
        if not self._count:
            self.check()
            return {}
        assert target.rank is not None
        self._peers[target.rank] = Peer.parse(target, facts)
        if len(self._peers) == self._count:
            peers = [self._peers[rank] for rank in range(self._count)]
            self._variables = rank_variables(peers, self._parameter_servers)
            self._released.set()
        await self._released.wait()
        self.check()
        return self._variables[target.rank]
