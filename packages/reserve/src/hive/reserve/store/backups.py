"""A backup of either database is an SQLite calendar, and either can be filled from one."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from hive.core import HiveError, InputError, atomic_write
from hive.reserve.store.backend import Backend
from hive.reserve.store.database import Database, Transaction
from hive.reserve.store.sqlite import Sqlite, copy_file
from hive.reserve.store.tables import accounts, bookings, watcher

_ROWS_AT_ONCE = 2000
_LEFT_OUT = (bookings.calendar, *watcher.PASSING)
_COPIED = [table for table in bookings.metadata.sorted_tables if table not in _LEFT_OUT]
# Merely looking at the GPUs, watching them, adding a node or starting a server fills these.
_INCIDENTAL = (
    *(bookings.audit, bookings.devices, bookings.nodes),
    *(watcher.samples, watcher.usage, watcher.deliveries, watcher.notices),
    *(accounts.credentials, accounts.receipts),
)


def back_up(database: Database, path: Path) -> None:
    """One moment of the calendar, while others go on using it."""
    if path.is_symlink() or path.exists():
        raise InputError(f"{path} already exists.", remedy="Give the backup a new name.")
    with atomic_write(path, private=True) as draft:
        if isinstance(database.backend, Sqlite):
            copy_file(Path(database.backend.location), draft)
            return
        with _scratch_file() as scratch, closing(Database(scratch)) as copy:
            with (
                database.transaction(write=False) as source,
                copy.transaction(write=True) as target,
            ):
                _copy(source, target, copy.backend)
            copy_file(scratch, draft)


def restore(tx: Transaction, backend: Backend, path: Path) -> None:
    """The backup is read through a copy, since opening an older one would migrate it."""
    _require_backup(path)
    _require_empty(tx, backend)
    with _scratch_file() as scratch:
        copy_file(path, scratch)
        with closing(_open_copy(scratch, path)) as copy, copy.transaction(write=False) as source:
            for table in _INCIDENTAL:
                tx.session.revise(table.delete())
            _copy(source, tx, backend)


def _require_backup(path: Path) -> None:
    if not path.is_file() or not path.stat().st_size:
        raise InputError(f"There is no backup at {path}.")


def _require_empty(tx: Transaction, backend: Backend) -> None:
    for table in _COPIED:
        if (
            table not in _INCIDENTAL
            and tx.session.connection.execute(table.select().limit(1)).all()
        ):
            raise InputError(
                f"The calendar {backend.location} is not empty.",
                remedy="Point `[reserve] database` at a new database, and restore into that.",
            )


def _open_copy(scratch: Path, original: Path) -> Database:
    try:
        return Database(scratch)
    except HiveError as error:
        raise InputError(error.message.replace(str(scratch), str(original))) from error


def _copy(source: Transaction, target: Transaction, backend: Backend) -> None:
    reader, writer = source.session.connection, target.session.connection
    for table in _COPIED:
        for rows in reader.execute(_parents_first(table)).partitions(_ROWS_AT_ONCE):
            writer.execute(table.insert(), [row._asdict() for row in rows])
        backend.after_copying(writer, table)


def _parents_first(table: sa.Table) -> sa.Executable:
    slices_last = [table.c.parent_id.is_not(None)] if table is bookings.devices else []
    return table.select().order_by(*slices_last, *table.primary_key)


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hive-") as folder:
        yield Path(folder, "calendar.db")
