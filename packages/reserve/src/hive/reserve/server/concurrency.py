"""Limits on each sender's concurrent requests, so that a flood slows only whoever sends it."""

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from concurrent.futures import CancelledError
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from fastapi import Request
from starlette.requests import ClientDisconnect

from hive.core import cancel_when
from hive.reserve.domain.errors import TooManyAttemptsError

PER_SENDER = 12
PER_OPERATION = 4
"""The limit for one operation. A member who floods one can still use the others."""
MAX_WAITING = 256
"""One sender may have this many requests waiting for one operation. More are refused."""
LOOK_UPS_PER_ADDRESS = 16
LOOK_UPS_PER_SECRET = 2


class _NestedSemaphores:
    """Gives each group a number of slots, of which each key in the group may hold only some."""

    def __init__(self, *, per_group: int, per_key: int) -> None:
        self._per_group, self._per_key = per_group, per_key
        self._groups = WeakValueDictionary[Hashable, asyncio.Semaphore]()
        self._keys = WeakValueDictionary[Hashable, asyncio.Semaphore]()

    @asynccontextmanager
    async def slot(self, group: Hashable, key: Hashable) -> AsyncIterator[None]:
        """Wait for a slot of both the key and its group, and hold it for the block."""
        async with (
            self._keys.setdefault((group, key), asyncio.Semaphore(self._per_key)),
            self._groups.setdefault(group, asyncio.Semaphore(self._per_group)),
        ):
            yield


class RequestLimits:
    """Queues the requests that exceed a sender's share. A waiting request holds no thread."""

    def __init__(self) -> None:
        self._work = _NestedSemaphores(per_group=PER_SENDER, per_key=PER_OPERATION)
        self._look_ups = _NestedSemaphores(
            per_group=LOOK_UPS_PER_ADDRESS, per_key=LOOK_UPS_PER_SECRET
        )
        self._waiting = Counter[Hashable]()

    def look_up(self, address: str, secret: str) -> AbstractAsyncContextManager[None]:
        """Wait for a slot in which to look up a token or session, before its user is known."""
        return self._look_ups.slot(address, secret)

    @asynccontextmanager
    async def slot(self, request: Request, sender: Hashable, operation: str) -> AsyncIterator[None]:
        """Wait for a slot in which to work on a request whose body has been read.

        If the client disconnects, a request that is still waiting is dropped, and one that only
        reads stops waiting for nodes. A change that has begun is always finished.
        """
        disconnected = threading.Event()
        async with AsyncExitStack() as stack:
            disconnect = asyncio.create_task(_until_disconnect(request, disconnected))
            stack.callback(disconnect.cancel)
            async with self._queued((sender, operation), disconnect):
                await stack.enter_async_context(self._work.slot(sender, operation))
            if request.method in ("GET", "HEAD"):
                stack.enter_context(cancel_when(disconnected))
            try:
                yield
            except CancelledError:
                raise ClientDisconnect from None

    @asynccontextmanager
    async def _queued(self, queue: Hashable, disconnect: asyncio.Task[None]) -> AsyncIterator[None]:
        """Count the block as waiting in the queue, and interrupt it if the client disconnects."""
        if self._waiting[queue] >= MAX_WAITING:
            raise TooManyAttemptsError(
                f"You already have {MAX_WAITING} such requests waiting for the server.",
                remedy="Send fewer at a time.",
                wait_s=1,
            )

        def interrupt(_: object) -> None:
            if is_waiting:
                scope.reschedule(0)

        is_waiting = True
        self._waiting[queue] += 1
        try:
            async with asyncio.timeout(None) as scope:
                disconnect.add_done_callback(interrupt)
                yield
        except TimeoutError:
            raise ClientDisconnect from None
        finally:
            is_waiting = False
            self._waiting[queue] -= 1
            if not self._waiting[queue]:
                del self._waiting[queue]


async def _until_disconnect(request: Request, disconnected: threading.Event) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    disconnected.set()
