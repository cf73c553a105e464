"""What the watcher's loops share: transactions, the clock, background tasks and a health check."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NoReturn, ParamSpec, TypeVar

from hive.core import (
    HiveError,
    Inventory,
    Node,
    NodeReading,
    RunSettings,
    format_duration,
    load_inventory,
    load_settings,
)
from hive.reserve.domain.watcher import LatestReading
from hive.reserve.service.nodes.catalog import retired_node_ids
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.service.nodes.readings import as_reading
from hive.reserve.service.permissions import is_non_admin_member
from hive.reserve.service.watcher.session import LeaseLostError, UseCase, WatcherSession
from hive.reserve.settings import ReserveSettings
from hive.reserve.watcher.access import UserConnections

P = ParamSpec("P")
T = TypeVar("T")

CLOCK_STEP = timedelta(seconds=5)
"""If the database's clock jumps by more than this, the watcher restarts its loops."""

_THREADS = 4
_CANCEL_TIMEOUT_S = 5
_REPEAT_LOG_AFTER_S = 600

log = logging.getLogger("hive")


class ClockSteppedError(LeaseLostError):
    """The database's clock has jumped, so the times that the loops remember are invalid."""


class WatcherContext:
    """Holds the state that all the watcher's loops share, and runs their transactions.

    `user` is the account that runs the watcher. A term is the time from taking the lease until the
    lease is lost or the clock steps.
    """

    def __init__(
        self,
        settings: ReserveSettings,
        session: WatcherSession,
        user: str,
        inventory: Callable[[], Inventory] = load_inventory,
    ) -> None:
        self.settings = settings
        self.run_settings = load_settings("run", RunSettings)
        self.session = session
        self.user = user
        self.interval = settings.watch.interval.total_seconds()
        self.inventory = inventory()
        self.latest: dict[str, LatestReading] = {}
        """The latest reading of each node, by node id."""
        self.fleet = Fleet(
            ignored_processes=settings.ignored_processes,
            inventory=lambda: self.inventory,
            read=self._readings,
        )
        owner = user if session.name.private else None
        self.access = self.connections = UserConnections(
            settings.access,
            lambda: self.inventory,
            owner,
            lambda name: self.read(is_non_admin_member, name),
        )
        self._load_inventory = inventory
        self.health = WatcherHealth(settings)
        self.interrupted = asyncio.Event()
        """Set when a loop finds that the lease is lost, or that the clock has stepped."""
        self.clock_step: timedelta | None = None
        """The step that has ended the term. Every transaction fails until the next term begins."""
        self._has_term = False
        self._clock = DatabaseClock()
        self._muted_until: dict[str, float] = {}
        # The event loop's default pool is not used, because slow DNS look-ups can fill it.
        self._threads = ThreadPoolExecutor(_THREADS, "hive-watcher")

    def now(self) -> datetime:
        """Return the time by the database's clock, which is the one that bookings use."""
        return self._clock.now()

    def set_clock(self, now: datetime) -> None:
        """Set the watcher's clock to the database's time."""
        self._clock.set(now)

    def begin_term(self) -> None:
        """Start acting as the calendar's watcher, once the lease has been taken.

        The time is read afresh, or a slow commit of the lease would look like a clock step.
        """
        with self.session.read() as tx:
            self.set_clock(tx.now)
        self._has_term, self.clock_step = True, None

    def _follow_clock(self, now: datetime, asked_at: float) -> None:
        """Adjust the clock to the database's, and raise `ClockSteppedError` if that has jumped.

        A jump would otherwise shorten or lengthen every grace period.
        """
        change = self._clock.follow(now, asked_at=asked_at)
        if self._has_term and abs(change) > CLOCK_STEP:
            self.clock_step = change
        if self.clock_step:
            raise ClockSteppedError("The clock has stepped.")

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Run a blocking call on the watcher's threads, and end the term if the lease is lost."""

        def timed() -> T:
            with self.health.timing_call():
                return work()

        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, timed)
        except LeaseLostError:
            self.interrupted.set()
            raise

    async def read(self, use_case: UseCase[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function of the service layer in a read transaction, on another thread."""
        return await self.in_thread(partial(self._read, use_case, *args, **kwargs))

    def _read(self, use_case: UseCase[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        asked_at = time.monotonic()
        with self.session.read() as tx:
            self._follow_clock(tx.now, asked_at)
            return use_case(tx, *args, **kwargs)

    async def write(self, use_case: UseCase[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function of the service layer in a write transaction, on another thread.

        It raises `LeaseLostError` unless this is still the calendar's watcher.
        """
        return await self.in_thread(partial(self._write, use_case, *args, **kwargs))

    def _write(self, use_case: UseCase[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        asked_at = time.monotonic()
        with self.session.write() as tx:
            self._follow_clock(tx.now, asked_at)
            # An outdated inventory would register a node again that has just been removed.
            if any(map(self.inventory.by_id, retired_node_ids(tx))):
                self.reload_inventory()
            return use_case(tx, *args, **kwargs)

    def reload_inventory(self) -> None:
        """Load the inventory again, and keep the previous one if the config is invalid."""
        try:
            loaded = self._load_inventory()
        except HiveError as error:
            self.log_error("The watcher keeps the nodes that it had", error)
        else:
            self.inventory = self.inventory if list(loaded) == list(self.inventory) else loaded

    async def repeat(self, step: Callable[[], Awaitable[object]], *, every: float) -> NoReturn:
        """Run `step` forever, sleeping `every` seconds between runs and logging any error."""
        while True:
            await self.attempt(step())
            await asyncio.sleep(every)

    async def attempt(self, work: Awaitable[object]) -> None:
        """Await `work`, and log any error instead of raising it."""
        try:
            await work
        except LeaseLostError:
            pass  # The `LeaderElector` is about to stop every loop.
        except Exception as error:  # noqa: BLE001 - a loop must survive any error
            self.log_error("The watcher goes on after an error", error)

    def log_error(self, prefix: str, error: BaseException) -> None:
        """Log an error, unless the same message was logged in the last ten minutes."""
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, LeaseLostError):
            return
        message = f"{prefix}: {error.one_line if isinstance(error, HiveError) else repr(error)}"
        now = time.monotonic()
        recent = {logged: until for logged, until in self._muted_until.items() if now < until}
        if message not in recent:
            self._muted_until = recent | {message: now + _REPEAT_LOG_AFTER_S}
            log.warning("%s", message, exc_info=error)

    def close(self) -> None:
        """Stop the threads, and close the connections to the database."""
        self._threads.shutdown(cancel_futures=True)
        self.session.close()

    def _readings(self, nodes: Sequence[Node]) -> list[NodeReading]:
        now = self.now()
        return [as_reading(node, self.latest.get(node.id), now) for node in nodes]


Loop = Callable[[WatcherContext], Coroutine[Any, Any, object]]


class KeyedTasks:
    """Runs background tasks, at most one for each key, and cancels them after `async with`."""

    def __init__(self, context: WatcherContext) -> None:
        self._context = context
        self._running: dict[Hashable, asyncio.Task[None]] = {}

    def start(self, key: Hashable, work: Callable[[], Awaitable[object]]) -> None:
        """Start a task, unless the previous one with this key is still running."""

        async def run_logged() -> None:
            await self._context.attempt(work())

        if key not in self._running:
            self._running[key] = asyncio.create_task(run_logged())
            self._running[key].add_done_callback(lambda _: self._running.pop(key))

    def cancel_all_but(self, keys: set[Any]) -> None:
        """Cancel every task whose key is not in `keys`."""
        for key in self._running.keys() - keys:
            self._running[key].cancel()

    async def __aenter__(self) -> "KeyedTasks":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel_all_but(set())
        # The timeout cancels them again, so that a silent node cannot keep the watcher waiting.
        with suppress(TimeoutError):
            async with asyncio.timeout(_CANCEL_TIMEOUT_S):
                await asyncio.gather(*self._running.values(), return_exceptions=True)


class DatabaseClock:
    """Estimates the database's time from the monotonic clock, so that a jump can be detected."""

    def __init__(self) -> None:
        self.set(datetime.now(UTC))

    def now(self) -> datetime:
        """Return the database's estimated time, without querying it."""
        return self._origin + _uptime()

    def set(self, now: datetime) -> None:
        """Make the clock show `now` at this moment."""
        self._origin = now - _uptime()

    def follow(self, reported: datetime, *, asked_at: float) -> timedelta:
        """Adjust the clock to a time that the database has just reported, and return by how much.

        The database read its clock at some moment since `asked_at`, a value of `time.monotonic`. A
        slow answer therefore allows a range of times, and causes no adjustment by itself.
        """
        earliest, latest = reported - _uptime(), reported - timedelta(seconds=asked_at)
        before = self._origin
        self._origin = origin = min(max(before, earliest), latest)
        return origin - before


def _uptime() -> timedelta:
    return timedelta(seconds=time.monotonic())


class StalledError(HiveError):
    """The watcher is running but makes no progress. The message is safe to show to anyone."""


class WatcherHealth:
    """Detects a stalled watcher from a missed heartbeat or a call that does not return."""

    def __init__(self, settings: ReserveSettings) -> None:
        self._lease = settings.watch.lease
        self._longest_call = settings.watch.lease + settings.database_timeout
        self._heartbeat = time.monotonic()
        self._calls: dict[object, float] = {}

    def record_heartbeat(self) -> None:
        """Record that the watcher has renewed its lease, or has seen that another holds it."""
        self._heartbeat = time.monotonic()

    @contextmanager
    def timing_call(self) -> Iterator[None]:
        """Time one piece of a loop's work. A loop can hang while the lease is still renewed."""
        self._calls[key := object()] = time.monotonic()
        try:
            yield
        finally:
            del self._calls[key]

    def check(self) -> None:
        """Raise `StalledError` if the watcher has stalled."""
        now = time.monotonic()
        since_heartbeat = timedelta(seconds=now - self._heartbeat)
        oldest_call = timedelta(seconds=now - min(self._calls.copy().values(), default=now))
        if since_heartbeat > self._lease:
            cause = f"it has not written to the database for {format_duration(since_heartbeat)}"
        elif oldest_call > self._longest_call:
            cause = f"one of its loops has been stuck for {format_duration(oldest_call)}"
        else:
            return
        raise StalledError(
            f"The watcher has stalled: {cause}.",
            remedy="Check the server's log, its disk and its database. It recovers when they do.",
        )
