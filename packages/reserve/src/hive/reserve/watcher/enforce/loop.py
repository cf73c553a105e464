"""The loop that protects bookings."""

import asyncio
from functools import partial
from typing import NoReturn

from hive.reserve.service.watcher.enforcement import EnforcementRound, run_round
from hive.reserve.watcher.context import KeyedTasks, WatcherContext
from hive.reserve.watcher.enforce.failures import Failures
from hive.reserve.watcher.enforce.idle_bookings import IdleBookings
from hive.reserve.watcher.enforce.reminders import remind
from hive.reserve.watcher.enforce.violations import Violation, Violations, carry_out


class Enforcer:
    """What it remembers goes with what it has committed, so it is replaced if a round fails."""

    def __init__(self) -> None:
        self._violations = Violations()
        self._idle = IdleBookings()
        self._failures = Failures()

    def judge(self, look: EnforcementRound) -> list[Violation]:
        """Gives the processes that are due a signal."""
        due = self._violations.judge(look)
        remind(look)
        self._idle.judge(look)
        self._failures.judge(look)
        return due


async def protect_bookings(watch: WatcherContext) -> NoReturn:
    guard = Enforcer()
    async with KeyedTasks(watch) as signals:
        while True:
            due = await watch.write(
                run_round, guard.judge, watch.settings, watch.fleet, watch.latest
            )
            for case in due:
                signals.start(case, partial(carry_out, watch, case))
            await asyncio.sleep(watch.interval)
