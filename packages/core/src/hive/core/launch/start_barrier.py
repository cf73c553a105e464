"""Where ranks wait until they may start."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from hive.core.domain.nodes import Target
from hive.core.errors import HiveError
from hive.core.launch.distributed import Peer, rank_variables

T = TypeVar("T")


class Gate:
    """It opens when all of `together` are ready, and so at once if that is empty."""

    def __init__(self, together: Sequence[Target], parameter_servers: int = 0) -> None:
        self._parameter_servers = parameter_servers
        self._count = len(together)
        self._peers: dict[int, Peer] = {}
        self._variables: list[dict[str, str]] = []
        self._settled = asyncio.Event()
        self._closed: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def close(self, why: str) -> None:
        if not self._closed.done():
            self._closed.set_result(why)
        self._settled.set()

    def check(self) -> None:
        if self._closed.done():
            raise HiveError(self._closed.result())

    async def unless_closed(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do what comes before the gate, such as connecting, and give it up if the gate closes."""
        self.check()
        task = asyncio.ensure_future(work())
        either: list[asyncio.Future[Any]] = [task, self._closed]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
            await asyncio.wait([task])
        if task.cancelled():
            self.check()
        return task.result()

    async def pass_through(self, target: Target, facts: str) -> dict[str, str]:
        """Gives the variables with which the rank finds its peers."""
        if not self._count:
            self.check()
            return {}
        assert target.rank is not None
        self._peers[target.rank] = Peer.parse(target, facts)
        if len(self._peers) == self._count:
            peers = [self._peers[rank] for rank in range(self._count)]
            self._variables = rank_variables(peers, self._parameter_servers)
            self._settled.set()
        await self._settled.wait()
        self.check()
        return self._variables[target.rank]
