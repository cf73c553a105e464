"""The loop that protects bookings."""

import asyncio
from functools import partial
from typing import NoReturn

from hive.reserve.store.database import Transaction
from hive.reserve.watcher.context import KeyedTasks, WatcherContext
from hive.reserve.watcher.enforce.failures import Failures
from hive.reserve.watcher.enforce.idle_bookings import IdleBookings
from hive.reserve.watcher.enforce.reminders import remind
from hive.reserve.watcher.enforce.rounds import Round
from hive.reserve.watcher.enforce.signals import carry_out
from hive.reserve.watcher.enforce.violations import Case, Trespasses


class Guard:
    """What it remembers goes with what it has committed, so it is replaced if a round fails."""

    def __init__(self, watch: WatcherContext) -> None:
        self._watch = watch
        self._trespasses = Trespasses()
        self._idle = IdleBookings()
        self._failures = Failures()

    def judge(self, tx: Transaction) -> list[Case]:
        """Gives the processes that are due a signal."""
        watch = self._watch
        look = Round(tx=tx, settings=watch.settings, fleet=watch.fleet, latest=dict(watch.latest))
        due = self._trespasses.judge(look)
        remind(look)
        self._idle.judge(look)
        self._failures.judge(look)
        return due


async def protect_bookings(watch: WatcherContext) -> NoReturn:
    guard = Guard(watch)
    async with KeyedTasks(watch) as signals:
        while True:
            for case in await watch.write(guard.judge):
                signals.start(case, partial(carry_out, watch, case))
            await asyncio.sleep(watch.interval)
