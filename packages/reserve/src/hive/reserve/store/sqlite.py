"""Connections to an SQLite file that several processes, and perhaps several machines, share."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import sqlalchemy as sa

from hive.core import HiveError

BUSY_TIMEOUT_S = 30.0

# WAL needs memory that all users of the file share, so an unknown file system goes without it.
_LOCAL_FILE_SYSTEMS = frozenset(
    {"apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
)
_REMEDIES = {
    sqlite3.SQLITE_BUSY: "Another program keeps it locked. Close that program and try again.",
    sqlite3.SQLITE_CANTOPEN: "You need to be able to write to the file and to its folder.",
    sqlite3.SQLITE_READONLY: "You need to be able to write to the file and to its folder.",
    sqlite3.SQLITE_NOTADB: "Point `[reserve] database` at another file, or move this one away.",
    sqlite3.SQLITE_CORRUPT: "Restore it from a copy, or move it away to start a new one.",
}


def create_file(path: Path, *, private: bool) -> None:
    """SQLite would make it 0644, which neither hides it nor lets a group write to it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(0o600 if private else 0o666, exist_ok=False)
    except OSError as error:
        raise HiveError(f"Cannot create the calendar {path}: {error.strerror}.") from error


def create_engine(path: Path) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode=rw",
            uri=True,
            timeout=BUSY_TIMEOUT_S,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, max_overflow=-1)


@contextmanager
def transaction(connection: sa.Connection, *, write: bool) -> Iterator[None]:
    """A writer takes the lock first: SQLite waits for it then, but not halfway through."""
    with connection.begin():
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        yield


def choose_journal(connection: sa.Connection, path: Path) -> None:
    mode = "WAL" if file_system_of(path) in _LOCAL_FILE_SYSTEMS else "DELETE"
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            with connection.begin():
                connection.exec_driver_sql(f"PRAGMA journal_mode = {mode}").close()
            return
        except sa.exc.OperationalError as error:
            # The busy timeout does not cover a change of journal.
            if _result_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def file_system_of(path: Path) -> str | None:
    """Its type, such as `ext4` or `nfs4`. Of several mounts on one folder, the last one counts."""
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = path.resolve()
    return next((types[folder] for folder in (real, *real.parents) if folder in types), None)


@contextmanager
def translated_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sa.exc.DBAPIError as error:
        raise HiveError(
            f"Cannot use the calendar {path}: {error.orig}.",
            remedy=_REMEDIES.get(_result_code(error)),
        ) from error


def _result_code(error: sa.exc.DBAPIError) -> int:
    """The primary code, which is the low byte of the extended one."""
    return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
