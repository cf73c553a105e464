"""Retries work on a rank's node through an outage."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import NoReturn, TypeVar

from hive.core.domain.nodes import Target
from hive.core.errors import HostKeyError, NodeError

T = TypeVar("T")

_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 5.0

log = logging.getLogger("hive")


class Reconnection:
    """The state of one rank's outage, which all the work on that rank shares.

    It gives up once the outage has lasted for `patience`, but never before the target expires,
    since until then the program is surely meant to be running.
    """

    def __init__(self, target: Target, patience: timedelta) -> None:
        self.expires_at = target.expires_at
        self._node = target.node.name
        self.patience = patience
        self._since: float | None = None
        self._failures = 0
        self._given_up = asyncio.Event()

    @property
    def is_cut_off(self) -> bool:
        return self._since is not None

    async def retry(self, work: Callable[[], Awaitable[T]]) -> T:
        """Call `work` until it no longer raises `NodeError`, or raise the last one."""
        while True:
            try:
                result = await work()
            except NodeError as error:
                await self.failed(error)
            else:
                self.succeeded()
                return result

    async def failed(self, error: NodeError) -> None:
        """Pause before the next try, or raise the error if there is to be none."""
        is_new = self._since is None
        self._since = self._since or time.monotonic()
        if self._is_hopeless(self._since) or isinstance(error, HostKeyError):
            raise error
        if is_new:
            log.warning("%s Its program goes on, and hive is reconnecting.", error.message)
        await asyncio.sleep(min(_FIRST_PAUSE_S * 2 ** min(self._failures, 8), _LONGEST_PAUSE_S))
        self._failures += 1
        if self._given_up.is_set():
            raise error

    def succeeded(self) -> None:
        """Note that the node has answered."""
        if self.is_cut_off:
            log.warning("Reconnected to %s.", self._node)
        self._since, self._failures = None, 0

    def give_up(self) -> None:
        self._since = self._since or time.monotonic()
        self._given_up.set()

    async def until_given_up(self) -> NoReturn:
        """Raise `NodeError` once `give_up` has been called."""
        await self._given_up.wait()
        raise NodeError(f"{self._node} does not answer.")

    def _is_hopeless(self, since: float) -> bool:
        has_expired = not self.expires_at or self.expires_at <= datetime.now(UTC)
        has_waited = time.monotonic() - since >= self.patience.total_seconds()
        return self._given_up.is_set() or (has_expired and has_waited)
