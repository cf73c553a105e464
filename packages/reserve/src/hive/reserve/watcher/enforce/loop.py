"""The loop that applies all the enforcement rules, in one transaction for each round."""

import asyncio
from functools import partial
from typing import NoReturn

from hive.reserve.service.watcher.enforcement import EnforcementRound, run_round
from hive.reserve.watcher.context import KeyedTasks, WatcherContext
from hive.reserve.watcher.enforce.failures import Failures
from hive.reserve.watcher.enforce.idle_bookings import IdleBookings
from hive.reserve.watcher.enforce.reminders import remind
from hive.reserve.watcher.enforce.violations import Violation, Violations, signal_and_report


class Enforcer:
    """Applies the enforcement rules, and holds their state from one round to the next.

    That state must match what was committed, so a failed round discards the whole object.
    """

    def __init__(self) -> None:
        self._violations = Violations()
        self._idle = IdleBookings()
        self._failures = Failures()

    def evaluate(self, round_: EnforcementRound) -> list[Violation]:
        """Apply every rule once, and return the violations whose process is due a signal."""
        due = self._violations.evaluate(round_)
        remind(round_)
        self._idle.evaluate(round_)
        self._failures.evaluate(round_)
        return due


async def protect_bookings(context: WatcherContext) -> NoReturn:
    """Run an enforcement round at every interval, and send the signals that it orders."""
    enforcer = Enforcer()
    async with KeyedTasks(context) as signals:
        while True:
            due = await context.write(
                run_round, enforcer.evaluate, context.settings, context.fleet, context.latest
            )
            for violation in due:
                signals.start(violation, partial(signal_and_report, context, violation))
            await asyncio.sleep(context.interval)
