"""An open calendar, and transactions on it."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

import sqlalchemy as sa

from hive.reserve.store.accounts import CredentialRecords
from hive.reserve.store.audit import AuditLog
from hive.reserve.store.backend import Backend, Timeouts
from hive.reserve.store.bookings import BookingRecords
from hive.reserve.store.history import History, UsageRecords
from hive.reserve.store.holds import HoldRecords
from hive.reserve.store.idempotency import ReceiptRecords
from hive.reserve.store.jobs import JobRecords
from hive.reserve.store.lease import Lease
from hive.reserve.store.nodes import Registry
from hive.reserve.store.notices import NoticeRecords
from hive.reserve.store.postgresql import Postgresql
from hive.reserve.store.readings import PermitRecords, ReadingRecords
from hive.reserve.store.rules import RuleRecords
from hive.reserve.store.runs import RunRecords
from hive.reserve.store.session import CacheGeneration, Session
from hive.reserve.store.snapshots import SnapshotRecords
from hive.reserve.store.sqlite import Sqlite
from hive.reserve.store.upgrade import check_revision, make_current

Clock = Callable[[], datetime]

TIMEOUT = timedelta(seconds=40)


class Transaction:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.now = session.now
        """For a writer, read under the lock, so that no earlier writer saw a later time."""
        self.registry = Registry(session)
        self.bookings = BookingRecords(session, self.registry)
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
        self.receipts = ReceiptRecords(session)

    def discard(self) -> None:
        """Undo everything. Nothing more can be done in this transaction."""
        self.session.connection.rollback()


class Database:
    """Opening creates or upgrades it. Threads may share one."""

    def __init__(
        self,
        place: Path | str,
        *,
        private: bool = False,
        clock: Clock | None = None,
        timeout: timedelta = TIMEOUT,
    ) -> None:
        """`place` is an SQLite file or a PostgreSQL URL. The time is by default the database's."""
        timeouts = Timeouts(timeout.total_seconds())
        self.backend: Backend = (
            Sqlite(place, timeouts, private=private)
            if isinstance(place, Path)
            else Postgresql(place, timeouts)
        )
        self._clock = clock
        self._edition = CacheGeneration("")
        weakref.finalize(self, self.backend.engine.dispose)
        with self._connection() as connection:
            make_current(self.backend, connection)
            self.backend.after_opening(connection)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Transaction]:
        """Commits if the block ends well, and otherwise leaves no trace. Writers take turns."""
        with self._connection() as connection, self.backend.transaction(connection, write=write):
            stamp = self.backend.stamp(connection, write=write)
            check_revision(self.backend, stamp.revision)
            if (edition := self._edition).name != stamp.edition:
                edition = self._edition = CacheGeneration(stamp.edition)
            now = self._clock() if self._clock else stamp.now
            yield Transaction(Session(connection, now, edition))

    def close(self) -> None:
        self.backend.engine.dispose()

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self.backend.engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise self.backend.explain(error.orig or error) from error
        except self.backend.engine.dialect.loaded_dbapi.Error as error:
            raise self.backend.explain(error) from error
