"""Leader election: only the watcher that holds the calendar's lease runs the loops."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import NoReturn

from hive.core import HiveError, format_duration
from hive.reserve.domain.watcher import Watcher
from hive.reserve.service.watcher.session import LeaseLostError
from hive.reserve.watcher.context import KeyedTasks, Loop, WatcherContext
from hive.reserve.watcher.keys import ensure_key

RENEWALS_PER_LEASE = 6
RESTART_S = 1.0

log = logging.getLogger("hive")


class LeaderElector:
    """Takes and renews the lease, and runs the watcher's loops while it holds it."""

    def __init__(self, watch: WatcherContext, loops: Sequence[Loop]) -> None:
        self.watch = watch
        self._loops = loops
        self._public_key = ensure_key(watch.settings.access.key_file)
        self._lease = watch.settings.watch.lease
        self._retry_s = min(watch.interval, self._renewal_s)

    @property
    def _renewal_s(self) -> float:
        return self._lease.total_seconds() / RENEWALS_PER_LEASE

    async def run(self, on_start: Callable[[], object] = lambda: None) -> NoReturn:
        """Run the watcher until it is cancelled, standing by while another one holds the lease.

        It works in any event loop. `on_start` is called each time the lease is taken.
        """
        try:
            async with self.watch.access:
                while True:
                    await self._wait_for_lease()
                    on_start()
                    await self._run_term()
                    if step := self.watch.clock_step:
                        message = "The clock has stepped %s by %s. The watcher starts afresh."
                        direction = "forward" if step > timedelta() else "back"
                        log.warning(message, direction, format_duration(abs(step)))
        finally:
            # This blocks on purpose: a second cancellation would not wait for a thread.
            with suppress(HiveError):
                self.watch.session.release_lease()
            self.watch.close()

    async def _wait_for_lease(self) -> None:
        logged_holder = None
        while True:
            try:
                holder = await self.watch.in_thread(self._take_lease)
                self.watch.health.record_heartbeat()
                if not holder:
                    return
                if holder != logged_holder:
                    message = "Process %s on %s watches this calendar. Standing by to take over."
                    log.warning(message, holder.pid, holder.host)
                logged_holder = holder
            except Exception as error:  # noqa: BLE001 - the database may come back
                self.watch.log_error("The watcher cannot start yet", error)
            await asyncio.sleep(self._retry_s)

    def _take_lease(self) -> Watcher | None:
        """Take the lease and begin a term, or return the watcher that holds the lease."""
        watch = self.watch
        result = watch.session.take_lease(watch.user, self._public_key, watch.settings.watch)
        if isinstance(result, Watcher):
            return result
        watch.begin_term()
        return None

    async def _run_term(self) -> None:
        """Run the loops and renew the lease, until the lease is lost or the clock steps."""
        watch = self.watch
        watch.latest.clear()
        watch.interrupted.clear()
        async with KeyedTasks(watch) as keyed_tasks:
            for loop in self._loops:
                keyed_tasks.start(
                    loop, partial(watch.repeat, partial(loop, watch), every=RESTART_S)
                )
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._renewal_s):
                        await watch.interrupted.wait()
                        return
                try:
                    await watch.write(watch.session.renew_lease, self._lease)
                    watch.health.record_heartbeat()
                except LeaseLostError:
                    return
                except Exception as error:  # noqa: BLE001 - the database may come back
                    watch.log_error("The watcher cannot renew its lease", error)
