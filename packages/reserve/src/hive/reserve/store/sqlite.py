"""The SQLite backend, for a file that several processes or even machines share."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
import sqlalchemy as sa

from hive.core import HiveError, atomic_write
from hive.reserve.domain.errors import DatabaseError
from hive.reserve.store.backend import CalendarState, Timeouts

COPY_TIMEOUT_S = 30.0
CACHE_KIB = 32 * 1024
JOURNAL_LIMIT_BYTES = 4_000_000
"""Without a limit, a WAL that once grew to store a job's snapshot would keep its old pages."""

# WAL needs memory that all users of the file share, so only these file systems get it.
_LOCAL_FILE_SYSTEMS = frozenset(
    {"apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
)
_REMEDIES = {
    sqlite3.SQLITE_BUSY: "Another program keeps it locked. Close that program and try again.",
    sqlite3.SQLITE_CANTOPEN: "You need to be able to write to the file and to its folder.",
    sqlite3.SQLITE_READONLY: "You need to be able to write to the file and to its folder.",
    sqlite3.SQLITE_NOTADB: "Point `[reserve] database` at another file, or move this one away.",
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup, or move it away to start a new one.",
    sqlite3.SQLITE_FULL: "Free some space on its disk. Nothing was changed.",
}

# A device's live holds never overlap each other, so only the last one that starts before the new
# end can reach past the new start. That is one index look-up, however long the history.
_TRIGGER_BODY = """
WHEN NEW.cancelled_at IS NULL
BEGIN
    SELECT RAISE(ABORT, 'no_overlap: the device is already booked at that time')
    FROM (
        SELECT NEW.device_id AS id
        UNION ALL SELECT parent_id FROM devices WHERE id = NEW.device_id
        UNION ALL SELECT id FROM devices WHERE parent_id = NEW.device_id
    ) AS family
    WHERE NEW.starts_at < (
        SELECT ends_at FROM holds
        WHERE device_id = family.id AND cancelled_at IS NULL
            AND starts_at < NEW.ends_at AND id != NEW.id
        ORDER BY starts_at DESC LIMIT 1
    );
END"""

_TRIGGERS = {
    name: f"CREATE TRIGGER {name} AFTER {event} ON holds{_TRIGGER_BODY}"
    for name, event in (("no_overlap_on_insert", "INSERT"), ("no_overlap_on_update", "UPDATE"))
}


class SqliteBackend:
    """A calendar in an SQLite file, which is created if it does not exist."""

    def __init__(self, path: Path, timeouts: Timeouts, *, private: bool = False) -> None:
        _create_file(path, private=private)
        self._path = path
        self._timeouts = timeouts
        self.location = str(path)
        self.engine = sa.create_engine(
            "sqlite://",
            creator=lambda: _connect(path, timeouts.lock_s),
            poolclass=sa.QueuePool,
            max_overflow=-1,
            paramstyle="named",
        )

    @property
    def private(self) -> bool:
        """Whether the file's permissions keep out everyone but its owner."""
        return not self._path.stat().st_mode & 0o066

    @contextmanager
    def _without_busy_timeout(self, connection: sa.Connection) -> Iterator[None]:
        usual_ms = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
        connection.exec_driver_sql("PRAGMA busy_timeout = 0").close()
        try:
            yield
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {usual_ms}").close()

    @contextmanager
    def transaction(
        self, connection: sa.Connection, *, write: bool, wait: bool = True
    ) -> Iterator[None]:
        """Run a block in a transaction.

        A writer takes the lock at the start, because SQLite waits for the lock then but fails at
        once if it is needed halfway through.
        """
        with connection.begin():
            with nullcontext() if wait else self._without_busy_timeout(connection):
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    def read_state(self, connection: sa.Connection, *, write: bool) -> CalendarState:
        """Read the revision and cache generation, and take the time from this machine's clock."""
        query = "SELECT version_num, edition FROM alembic_version, calendar"
        revision, generation = connection.exec_driver_sql(query).one()
        return CalendarState(revision, generation, datetime.now(UTC))

    @contextmanager
    def upgrade_transaction(self, connection: sa.Connection) -> Iterator[None]:
        """Run a block in a write transaction with foreign keys turned off."""
        # Rebuilding a table needs foreign keys off, which cannot be done inside a transaction.
        # The connection leaves the pool so that nothing else gets it in that state.
        connection.detach()
        with connection.begin():
            connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        with self.transaction(connection, write=True):
            yield

    def before_migration(self, revision: str) -> None:
        """Copy the file to `NAME.REVISION.backup` beside it."""
        backup = self._path.with_name(f"{self._path.name}.{revision}.backup")
        with atomic_write(backup, private=True) as draft:
            copy_file(self._path, draft)
        logging.getLogger("hive").warning("Upgrading the calendar. Its backup is %s.", backup)

    def after_open(self, connection: sa.Connection) -> None:
        """Choose the journal mode: WAL on a local file system, and a rollback journal elsewhere."""
        mode = "WAL" if file_system_type(self._path) in _LOCAL_FILE_SYSTEMS else "DELETE"
        deadline = time.monotonic() + self._timeouts.lock_s
        while True:
            try:
                with connection.begin():
                    connection.exec_driver_sql(f"PRAGMA journal_mode = {mode}").close()
                return
            except sa.exc.OperationalError as error:
                # SQLite's busy timeout does not cover a change of the journal mode.
                if _result_code(error.orig) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def has_overlap_constraint(self, connection: sa.Connection) -> bool:
        """Return whether both overlap triggers exist with their current text."""
        stored = connection.scalars(sa.text("SELECT sql FROM sqlite_master WHERE type = 'trigger'"))
        return set(_TRIGGERS.values()) <= set(stored)

    def drop_overlap_constraint(self, connection: sa.Connection) -> None:
        """Drop the overlap triggers, if they exist."""
        for name in _TRIGGERS:
            connection.exec_driver_sql(f"DROP TRIGGER IF EXISTS {name}")

    def create_overlap_constraint(self, connection: sa.Connection) -> None:
        """Create the overlap triggers, and run them on every existing hold."""
        for statement in _TRIGGERS.values():
            connection.exec_driver_sql(statement)
        connection.exec_driver_sql("UPDATE holds SET ends_at = ends_at")

    def reset_id_sequence(self, connection: sa.Connection, table: sa.Table) -> None:
        """Do nothing, because SQLite continues from the largest id by itself."""

    def translate_error(self, error: BaseException) -> DatabaseError:
        """Return the error to show, with the remedy for SQLite's result code."""
        return DatabaseError(
            f"Cannot use the calendar {self._path}: {error}.",
            remedy=_REMEDIES.get(_result_code(error)),
        )


def copy_file(source: Path, target: Path) -> None:
    """Write a consistent copy of a database that may be in use, as a file that needs no WAL."""
    try:
        with (
            closing(_connect(source, COPY_TIMEOUT_S)) as original,
            closing(sqlite3.connect(target)) as copy,
        ):
            original.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        raise HiveError(f"Cannot copy the calendar {source}: {error}.") from error


def file_system_type(path: Path) -> str | None:
    """Return the type of the file system that holds the path, such as `ext4` or `nfs4`.

    If several are mounted on one folder, the last one counts.
    """
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = path.resolve()
    return next((types[folder] for folder in (real, *real.parents) if folder in types), None)


def _create_file(path: Path, *, private: bool) -> None:
    """Create the file if it is missing, since SQLite's 0644 is neither private nor shareable."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(0o600 if private else 0o666, exist_ok=False)
    except OSError as error:
        raise HiveError(f"Cannot create the calendar {path}: {error.strerror}.") from error


def _connect(path: Path, timeout_s: float) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=rw",
        uri=True,
        timeout=timeout_s,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")  # Erased secrets leave the free pages too.
    connection.execute(f"PRAGMA journal_size_limit = {JOURNAL_LIMIT_BYTES}")
    connection.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
    return connection


def _result_code(error: BaseException | None) -> int:
    """Return SQLite's primary result code, which is the low byte of the extended one."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
