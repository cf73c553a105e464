"""An SQLite file that several processes, and perhaps several machines, share."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
import sqlalchemy as sa

from hive.core import HiveError, atomic_write
from hive.reserve.store.backend import DatabaseError, Stamp, Timeouts

COPY_TIMEOUT_S = 30.0
CACHE_KIB = 32 * 1024
JOURNAL_LIMIT_BYTES = 4_000_000
"""A log that has once grown for a snapshot would otherwise keep its old pages for good."""

# WAL needs memory that all users of the file share, so an unknown file system goes without it.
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
_BODY = """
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
    name: f"CREATE TRIGGER {name} AFTER {event} ON holds{_BODY}"
    for name, event in (("no_overlap_on_insert", "INSERT"), ("no_overlap_on_update", "UPDATE"))
}


class Sqlite:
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
        return not self._path.stat().st_mode & 0o066

    @contextmanager
    def transaction(self, connection: sa.Connection, *, write: bool) -> Iterator[None]:
        """A writer takes the lock first: SQLite waits for it then, but not halfway through."""
        with connection.begin():
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    def stamp(self, connection: sa.Connection, *, write: bool) -> Stamp:
        query = "SELECT version_num, edition FROM alembic_version, calendar"
        revision, edition = connection.exec_driver_sql(query).one()
        return Stamp(revision, edition, datetime.now(UTC))

    @contextmanager
    def upgrading(self, connection: sa.Connection) -> Iterator[None]:
        # Rebuilding a table needs foreign keys off, which cannot be done inside a transaction.
        # The connection leaves the pool so that nothing else gets it in that state.
        connection.detach()
        with connection.begin():
            connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        with self.transaction(connection, write=True):
            yield

    def before_migrating(self, revision: str) -> None:
        backup = self._path.with_name(f"{self._path.name}.{revision}.backup")
        with atomic_write(backup, private=True) as draft:
            copy_file(self._path, draft)
        logging.getLogger("hive").warning("Upgrading the calendar. Its backup is %s.", backup)

    def after_opening(self, connection: sa.Connection) -> None:
        mode = "WAL" if file_system_of(self._path) in _LOCAL_FILE_SYSTEMS else "DELETE"
        deadline = time.monotonic() + self._timeouts.lock_s
        while True:
            try:
                with connection.begin():
                    connection.exec_driver_sql(f"PRAGMA journal_mode = {mode}").close()
                return
            except sa.exc.OperationalError as error:
                # The busy timeout does not cover a change of journal.
                if _result_code(error.orig) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def refuses_overlaps(self, connection: sa.Connection) -> bool:
        found = connection.scalars(sa.text("SELECT sql FROM sqlite_master WHERE type = 'trigger'"))
        return set(_TRIGGERS.values()) <= set(found)

    def allow_overlaps(self, connection: sa.Connection) -> None:
        for name in _TRIGGERS:
            connection.exec_driver_sql(f"DROP TRIGGER IF EXISTS {name}")

    def refuse_overlaps(self, connection: sa.Connection) -> None:
        for statement in _TRIGGERS.values():
            connection.exec_driver_sql(statement)
        connection.exec_driver_sql("UPDATE holds SET ends_at = ends_at")

    def after_copying(self, connection: sa.Connection, table: sa.Table) -> None:
        """SQLite goes on from the largest id by itself."""

    def explain(self, error: BaseException) -> DatabaseError:
        return DatabaseError(
            f"Cannot use the calendar {self._path}: {error}.",
            remedy=_REMEDIES.get(_result_code(error)),
        )


def copy_file(source: Path, target: Path) -> None:
    """One moment of a database that may be in use, as a file that needs no log beside it."""
    try:
        with (
            closing(_connect(source, COPY_TIMEOUT_S)) as original,
            closing(sqlite3.connect(target)) as copy,
        ):
            original.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        raise HiveError(f"Cannot copy the calendar {source}: {error}.") from error


def file_system_of(path: Path) -> str | None:
    """Its type, such as `ext4` or `nfs4`. Of several mounts on one folder, the last one counts."""
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = path.resolve()
    return next((types[folder] for folder in (real, *real.parents) if folder in types), None)


def _create_file(path: Path, *, private: bool) -> None:
    """SQLite would make it 0644, which neither hides it nor lets a group write to it."""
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
    """The primary code, which is the low byte of the extended one."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
