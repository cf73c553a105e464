"""Tells whether this process's watcher makes progress, without asking the database."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from hive.core import HiveError, format_duration
from hive.reserve.settings import ReserveSettings


class StalledError(HiveError):
    """The watcher is running, but gets nothing done. Its message is fit for anyone to read."""


class WatcherHealth:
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
