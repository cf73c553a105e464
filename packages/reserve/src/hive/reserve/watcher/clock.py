"""The database's clock, as the watcher follows it between transactions."""

import time
from datetime import UTC, datetime, timedelta


class DatabaseClock:
    """Estimates the database's time by the monotonic clock, so a step shows as a difference."""

    def __init__(self) -> None:
        self.set(datetime.now(UTC))

    def now(self) -> datetime:
        return self._origin + _uptime()

    def set(self, now: datetime) -> None:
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
