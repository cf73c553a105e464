"""What every loop of the watcher works with."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NoReturn, TypeVar

from hive.core import (
    HiveError,
    Inventory,
    Node,
    NodeReading,
    RunSettings,
    load_inventory,
    load_settings,
)
from hive.reserve.domain.watcher import Latest
from hive.reserve.service.changing import end_lapsed
from hive.reserve.service.permissions import is_mere_member
from hive.reserve.service.survey import Fleet
from hive.reserve.service.watched import as_reading
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Database, Transaction
from hive.reserve.watcher.access import Access
from hive.reserve.watcher.clock import DatabaseClock
from hive.reserve.watcher.health import WatcherHealth

T = TypeVar("T")

CLOCK_STEP = timedelta(seconds=5)
"""A change of the clock beyond this makes the watcher start afresh."""

_THREADS = 4
_CLEAN_UP_S = 5
_SAME_COMPLAINT_AFTER_S = 600

log = logging.getLogger("hive")


class LeaseLostError(HiveError):
    """Another watcher has taken over."""


class ClockSteppedError(LeaseLostError):
    """The database's clock has stepped, so the times that the loops remember are void."""


class WatcherContext:
    """`user` runs the watcher."""

    def __init__(
        self,
        settings: ReserveSettings,
        database: Database,
        user: str,
        inventory: Callable[[], Inventory] = load_inventory,
    ) -> None:
        self.settings = settings
        self.run_settings = load_settings("run", RunSettings)
        self.database = database
        self.user = user
        self.token = secrets.token_hex(16)
        self.interval = settings.watch.interval.total_seconds()
        self.inventory = inventory()
        self.latest: dict[str, Latest] = {}
        """By node id."""
        self.fleet = Fleet(
            ignored_processes=settings.ignored_processes,
            inventory=lambda: self.inventory,
            read=self._readings,
        )
        owner = user if database.backend.private else None
        self.access = self.connections = Access(
            settings.access,
            lambda: self.inventory,
            owner,
            lambda name: self.read(lambda tx: is_mere_member(tx, name)),
        )
        self._load_inventory = inventory
        self.health = WatcherHealth(settings)
        self.interrupted = asyncio.Event()
        """Set when a loop finds that the lease is lost, or that the clock has stepped."""
        self.clock_step: timedelta | None = None
        """The step that has ended the term. Every transaction fails until the next term begins."""
        self._has_term = False
        self._clock = DatabaseClock()
        self._complaints: dict[str, float] = {}
        # Not the loop's own pool, which slow look-ups of host names can fill.
        self._threads = ThreadPoolExecutor(_THREADS, "hive-watcher")

    def now(self) -> datetime:
        """By the database's clock, which is the one that bookings go by."""
        return self._clock.now()

    def set_clock(self, tx: Transaction) -> None:
        self._clock.set(tx.now)

    def begin_term(self, tx: Transaction) -> None:
        """Start acting as the calendar's watcher, in the transaction that has taken the lease."""
        self.set_clock(tx)
        self._has_term, self.clock_step = True, None

    def _follow_clock(self, tx: Transaction, asked_at: float) -> None:
        """Raise after a step, which would otherwise cut short or prolong every grace period."""
        change = self._clock.follow(tx.now, asked_at=asked_at)
        if self._has_term and abs(change) > CLOCK_STEP:
            self.clock_step = change
        if self.clock_step:
            raise ClockSteppedError("The clock has stepped.")

    async def in_thread(self, work: Callable[[], T]) -> T:
        def timed() -> T:
            with self.health.timing_call():
                return work()

        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, timed)
        except LeaseLostError:
            self.interrupted.set()
            raise

    async def read(self, look: Callable[[Transaction], T]) -> T:
        def reading() -> T:
            asked_at = time.monotonic()
            with self.database.transaction(write=False) as tx:
                self._follow_clock(tx, asked_at)
                return look(tx)

        return await self.in_thread(reading)

    async def write(self, change: Callable[[Transaction], T]) -> T:
        """One transaction, which fails unless this is still the calendar's watcher."""

        def writing() -> T:
            asked_at = time.monotonic()
            with self.database.transaction(write=True) as tx:
                if not tx.lease.is_held_by(self.token):
                    raise LeaseLostError("Another watcher has taken over this calendar.")
                self._follow_clock(tx, asked_at)
                end_lapsed(tx)
                # Or a node that was removed a moment ago would be registered again.
                if any(map(self.inventory.by_id, tx.registry.catalog().retired_nodes)):
                    self.reload_inventory()
                return change(tx)

        return await self.in_thread(writing)

    def reload_inventory(self) -> None:
        """A config that is broken for now leaves the nodes as they were."""
        try:
            loaded = self._load_inventory()
        except HiveError as error:
            self.complain("The watcher keeps the nodes that it had", error)
        else:
            self.inventory = self.inventory if list(loaded) == list(self.inventory) else loaded

    async def repeat(self, step: Callable[[], Awaitable[object]], *, every: float) -> NoReturn:
        """With so many seconds between the end of one step and the next, whatever they raise."""
        while True:
            await self.attempt(step())
            await asyncio.sleep(every)

    async def attempt(self, work: Awaitable[object]) -> None:
        try:
            await work
        except LeaseLostError:
            pass  # Its keeper is about to notice, and to stop every loop.
        except Exception as error:  # noqa: BLE001 - no failure may end a loop for good
            self.complain("The watcher goes on after an error", error)

    def complain(self, what: str, error: BaseException) -> None:
        """Log it, unless the same was logged a short while ago."""
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, LeaseLostError):
            return
        message = f"{what}: {error.one_line if isinstance(error, HiveError) else repr(error)}"
        now = time.monotonic()
        recent = {said: until for said, until in self._complaints.items() if now < until}
        if message not in recent:
            self._complaints = recent | {message: now + _SAME_COMPLAINT_AFTER_S}
            log.warning("%s", message, exc_info=error)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self.database.close()

    def _readings(self, nodes: Sequence[Node]) -> list[NodeReading]:
        now = self.now()
        return [as_reading(node, self.latest.get(node.id), now) for node in nodes]


Loop = Callable[[WatcherContext], Coroutine[Any, Any, object]]


class KeyedTasks:
    """Work that a loop does not wait for, one piece at a time for each key. Use `async with`."""

    def __init__(self, watch: WatcherContext) -> None:
        self._watch = watch
        self._running: dict[Hashable, asyncio.Task[None]] = {}

    def start(self, key: Hashable, work: Callable[[], Awaitable[object]]) -> None:
        """Does nothing while the last of this key still runs."""

        async def errand() -> None:
            await self._watch.attempt(work())

        if key not in self._running:
            self._running[key] = asyncio.create_task(errand())
            self._running[key].add_done_callback(lambda _: self._running.pop(key))

    def cancel_all_but(self, keys: set[Any]) -> None:
        for key in self._running.keys() - keys:
            self._running[key].cancel()

    async def __aenter__(self) -> "KeyedTasks":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel_all_but(set())
        # The timeout cancels them again, so that a silent node cannot keep the watcher waiting.
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLEAN_UP_S):
                await asyncio.gather(*self._running.values(), return_exceptions=True)
