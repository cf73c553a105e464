"""The entry point to storage: an open database, and the transactions on it."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

import sqlalchemy as sa

from hive.reserve.store.accounts import CredentialRecords
from hive.reserve.store.backend import Backend, Timeouts
from hive.reserve.store.bookings import BookingRecords, RunRecords
from hive.reserve.store.holds import HoldRecords
from hive.reserve.store.idempotency import IdempotencyRecords
from hive.reserve.store.jobs import JobRecords, SnapshotRecords
from hive.reserve.store.nodes import NodeRecords
from hive.reserve.store.notices import NoticeRecords
from hive.reserve.store.postgresql import PostgresqlBackend
from hive.reserve.store.reports import AuditLog, History, UsageRecords
from hive.reserve.store.rules import RuleRecords
from hive.reserve.store.session import CacheGeneration, Session
from hive.reserve.store.sqlite import SqliteBackend
from hive.reserve.store.upgrade import check_revision, upgrade_if_needed
from hive.reserve.store.watcher import Lease, PermitRecords, ReadingRecords

Clock = Callable[[], datetime]

TIMEOUT = timedelta(seconds=40)


class Transaction:
    """One database transaction, with an attribute for each kind of stored record."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.now = session.now
        """The current time. Writers read it under the lock, so they see it in order."""
        self.nodes = NodeRecords(session)
        self.bookings = BookingRecords(session, self.nodes)
        self.runs = RunRecords(session)
        self.holds = HoldRecords(session)
        self.rules = RuleRecords(session)
        self.audit = AuditLog(session)
        self.lease = Lease(session)
        self.readings = ReadingRecords(session)
        self.permits = PermitRecords(session)
        self.history = History(session)
        self.usage = UsageRecords(session)
        self.notices = NoticeRecords(session)
        self.jobs = JobRecords(session)
        self.snapshots = SnapshotRecords(session)
        self.credentials = CredentialRecords(session)
        self.idempotency_keys = IdempotencyRecords(session)

    def rollback(self) -> None:
        """Roll back the transaction. It cannot be used afterwards."""
        self.session.connection.rollback()


class Database:
    """An open calendar database, which threads may share. Opening creates or upgrades it."""

    def __init__(
        self,
        place: Path | str,
        *,
        private: bool = False,
        clock: Clock | None = None,
        timeout: timedelta = TIMEOUT,
    ) -> None:
        """Open the database, and bring its schema up to date.

        Args:
            place: The path of an SQLite file, or a PostgreSQL URL.
            private: Whether a new SQLite file is readable by its owner only.
            clock: Returns the current time. By default, the database's own clock is used.
            timeout: The time limit of one call to the database.
        """
        timeouts = Timeouts(timeout.total_seconds())
        self.backend: Backend = (
            SqliteBackend(place, timeouts, private=private)
            if isinstance(place, Path)
            else PostgresqlBackend(place, timeouts)
        )
        self._clock = clock
        self._cache = CacheGeneration("")
        weakref.finalize(self, self.backend.engine.dispose)
        with self._connection() as connection:
            upgrade_if_needed(self.backend, connection)
            self.backend.after_open(connection)

    @contextmanager
    def transaction(self, *, write: bool, wait: bool = True) -> Iterator[Transaction]:
        """Open a transaction, which commits if the block ends well and otherwise leaves no trace.

        Writers take turns. Without `wait`, a writer raises `DatabaseError` if another has the lock.
        """
        with (
            self._connection() as connection,
            self.backend.transaction(connection, write=write, wait=wait),
        ):
            state = self.backend.read_state(connection, write=write)
            check_revision(self.backend, state.revision)
            if (cache := self._cache).name != state.generation:
                cache = self._cache = CacheGeneration(state.generation)
            now = self._clock() if self._clock else state.now
            yield Transaction(Session(connection, now, cache))

    def close(self) -> None:
        """Close the pooled connections."""
        self.backend.engine.dispose()

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        """Yield a pooled connection, and turn the driver's errors into DatabaseError."""
        try:
            with self.backend.engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise self.backend.translate_error(error.orig or error) from error
        except self.backend.engine.dialect.loaded_dbapi.Error as error:
            raise self.backend.translate_error(error) from error
