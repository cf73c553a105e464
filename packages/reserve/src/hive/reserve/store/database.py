"""An open calendar, and transactions on it."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from hive.reserve.store import sqlite
from hive.reserve.store.bookings import BookingRecords
from hive.reserve.store.registry import Registry
from hive.reserve.store.upgrade import make_current

Clock = Callable[[], datetime]

system_clock: Clock = partial(datetime.now, UTC)


@dataclass(frozen=True)
class Transaction:
    now: datetime
    """For a writer, read under the lock, so that no earlier writer saw a later time."""
    bookings: BookingRecords
    registry: Registry


class Database:
    """Opening creates or upgrades the file. Threads may share one."""

    def __init__(self, path: Path, *, private: bool = False, clock: Clock = system_clock) -> None:
        self._path = path
        self._clock = clock
        sqlite.create_file(path, private=private)
        self._engine = sqlite.create_engine(path)
        weakref.finalize(self, self._engine.dispose)
        with sqlite.translated_errors(path), self._engine.connect() as connection:
            make_current(connection, path)
            sqlite.choose_journal(connection, path)

    @property
    def location(self) -> str:
        return str(self._path)

    @property
    def private(self) -> bool:
        """Whether only its owner can open it."""
        return not self._path.stat().st_mode & 0o066

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Transaction]:
        """Commits if the block ends well, and otherwise leaves no trace."""
        with (
            sqlite.translated_errors(self._path),
            self._engine.connect() as connection,
            sqlite.transaction(connection, write=write),
        ):
            now = self._clock()
            yield Transaction(now, BookingRecords(connection, now), Registry(connection, now))

    def close(self) -> None:
        self._engine.dispose()
