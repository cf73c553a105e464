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
_MAX_PAUSE_S = 5.0

log = logging.getLogger("hive")


class Reconnection:
    """The retry policy and outage state that all the work on one rank shares.

    It gives up once an outage has lasted for `reconnect_timeout`. If the target has an expiry time,
    retries continue at least until then, since the program is certainly meant to be running.
    """

    def __init__(self, target: Target, reconnect_timeout: timedelta) -> None:
        self.expires_at = target.expires_at
        self._node = target.node.name
        self.reconnect_timeout = reconnect_timeout
        self._outage_started_at: float | None = None
        self._failures = 0
        self._given_up = asyncio.Event()

    @property
    def is_cut_off(self) -> bool:
        """Whether the node is in an outage: it has failed, and has not answered since."""
        return self._outage_started_at is not None

    async def retry(self, work: Callable[[], Awaitable[T]]) -> T:
        """Call `work` until it no longer raises `NodeError`, or give up and raise the last one."""
        while True:
            try:
                result = await work()
            except NodeError as error:
                await self.back_off_or_raise(error)
            else:
                self.succeeded()
                return result

    async def back_off_or_raise(self, error: NodeError) -> None:
        """Record a failure, and then wait before the next attempt or raise the error."""
        is_new = self._outage_started_at is None
        self._outage_started_at = self._outage_started_at or time.monotonic()
        if self._should_stop(self._outage_started_at) or isinstance(error, HostKeyError):
            raise error
        if is_new:
            log.warning("%s Its program goes on, and hive is reconnecting.", error.message)
        await asyncio.sleep(min(_FIRST_PAUSE_S * 2 ** min(self._failures, 8), _MAX_PAUSE_S))
        self._failures += 1
        if self._given_up.is_set():
            raise error

    def succeeded(self) -> None:
        """Record that the node has answered, which ends any outage."""
        if self.is_cut_off:
            log.warning("Reconnected to %s.", self._node)
        self._outage_started_at, self._failures = None, 0

    def give_up(self) -> None:
        """Make all current and future retries fail."""
        self._outage_started_at = self._outage_started_at or time.monotonic()
        self._given_up.set()

    async def until_given_up(self) -> NoReturn:
        """Raise `NodeError` once `give_up` has been called."""
        await self._given_up.wait()
        raise NodeError(f"{self._node} does not answer.")

    def _should_stop(self, since: float) -> bool:
        has_expired = not self.expires_at or self.expires_at <= datetime.now(UTC)
        has_waited = time.monotonic() - since >= self.reconnect_timeout.total_seconds()
        return self._given_up.is_set() or (has_expired and has_waited)
