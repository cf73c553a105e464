"""Runs the duties for as long as this process is the calendar's one watcher."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import NoReturn

from hive.core import HiveError, format_duration
from hive.reserve.domain.watcher import Watcher
from hive.reserve.watcher.context import KeyedTasks, LeaseLostError, Loop, WatcherContext
from hive.reserve.watcher.keys import ensure_key

RENEWALS_PER_LEASE = 6
RESTART_S = 1.0

log = logging.getLogger("hive")


class LeaderElector:
    def __init__(self, watch: WatcherContext, duties: Sequence[Loop]) -> None:
        self.watch = watch
        self._duties = duties
        self._public_key = ensure_key(watch.settings.access.key_file)
        self._lease = watch.settings.watch.lease
        self._every = min(watch.interval, self._renewal_s)

    @property
    def _renewal_s(self) -> float:
        return self._lease.total_seconds() / RENEWALS_PER_LEASE

    async def run(self, on_start: Callable[[], object] = lambda: None) -> NoReturn:
        """Until it is cancelled, in any event loop. While another watcher runs, it stands by."""
        try:
            async with self.watch.access:
                while True:
                    await self._wait_for_lease()
                    on_start()
                    await self._act()
                    if step := self.watch.clock_step:
                        message = "The clock has stepped %s by %s. The watcher starts afresh."
                        way = "forward" if step > timedelta() else "back"
                        log.warning(message, way, format_duration(abs(step)))
        finally:
            # Not in a thread, for which a second cancellation would not wait.
            with suppress(HiveError), self.watch.database.transaction(write=True) as tx:
                tx.lease.renew(self.watch.token, timedelta())
            self.watch.close()

    async def _wait_for_lease(self) -> None:
        told = None
        while True:
            try:
                other = await self.watch.in_thread(self._take_lease)
                self.watch.health.record_heartbeat()
                if not other:
                    return
                if other != told:
                    message = "Process %s on %s watches this calendar. Standing by to take over."
                    log.warning(message, other.pid, other.host)
                told = other
            except Exception as error:  # noqa: BLE001 - the database may come back
                self.watch.complain("The watcher cannot start yet", error)
            await asyncio.sleep(self._every)

    def _take_lease(self) -> Watcher | None:
        watch = self.watch
        with watch.database.transaction(write=True) as tx:
            candidate = Watcher(
                user=watch.user,
                host=socket.gethostname(),
                pid=os.getpid(),
                since=tx.now,
                interval=watch.settings.watch.interval,
                public_key=self._public_key,
            )
            if not (other := tx.lease.take(watch.token, candidate, self._lease)):
                # Until there are new readings, commands had better read the nodes themselves.
                tx.readings.keep_only(())
                watch.begin_term(tx)
            return other

    async def _act(self) -> None:
        """Run the duties until the lease is lost or the clock steps."""
        watch = self.watch
        watch.latest.clear()
        watch.interrupted.clear()
        async with KeyedTasks(watch) as errands:
            for duty in self._duties:
                errands.start(duty, partial(watch.repeat, partial(duty, watch), every=RESTART_S))
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._renewal_s):
                        await watch.interrupted.wait()
                        return
                try:
                    await watch.write(lambda tx: tx.lease.renew(watch.token, self._lease))
                    watch.health.record_heartbeat()
                except LeaseLostError:
                    return
                except Exception as error:  # noqa: BLE001 - the database may come back
                    watch.complain("The watcher cannot renew its lease", error)
