"""Where ranks wait until they may start."""

import asyncio
from collections.abc import Sequence

from hive.core.errors import HiveError
from hive.core.inventory.node import Target
from hive.core.launch.environment import Peer, rank_variables


class Gate:
    """It opens when all of `together` are ready, and so at once if that is empty."""

    def __init__(self, together: Sequence[Target]) -> None:
        self._count = len(together)
        self._peers: dict[int, Peer] = {}
        self._variables: list[dict[str, str]] = []
        self._settled = asyncio.Event()
        self._closed_because: str | None = None

    def close(self, why: str) -> None:
        self._closed_because = self._closed_because or why
        self._settled.set()

    def check(self) -> None:
        if self._closed_because:
            raise HiveError(self._closed_because)

    async def pass_through(self, target: Target, facts: str) -> dict[str, str]:
        """Gives the variables with which the rank finds its peers."""
        if not self._count:
            self.check()
            return {}
        assert target.rank is not None
        self._peers[target.rank] = Peer.parse(target, facts)
        if len(self._peers) == self._count:
            self._variables = rank_variables([self._peers[rank] for rank in range(self._count)])
            self._settled.set()
        await self._settled.wait()
        self.check()
        return self._variables[target.rank]
