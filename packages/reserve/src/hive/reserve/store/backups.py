"""Backup and restore. A backup is an SQLite file, whichever database the calendar uses."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from hive.core import HiveError, InputError, atomic_write
from hive.reserve.store.backend import Backend
from hive.reserve.store.database import Database, Transaction
from hive.reserve.store.sqlite import SqliteBackend, copy_file
from hive.reserve.store.tables import accounts, bookings, watcher

_BATCH_SIZE = 2000
_SKIPPED_TABLES = (bookings.calendar, *watcher.TRANSIENT_TABLES)
_COPIED_TABLES = [
    table for table in bookings.metadata.sorted_tables if table not in _SKIPPED_TABLES
]
# Merely listing or watching the GPUs, adding a node or starting a server fills these tables. So a
# calendar with rows in them still counts as empty, and a restore replaces those rows.
_AUTO_FILLED_TABLES = (
    *(bookings.audit, bookings.devices, bookings.nodes),
    *(watcher.samples, watcher.usage, watcher.deliveries, watcher.notices),
    *(accounts.credentials, accounts.receipts),
)


def back_up(database: Database, path: Path) -> None:
    """Write a consistent copy of the calendar to a new file, while others go on using it."""
    if path.is_symlink() or path.exists():
        raise InputError(f"{path} already exists.", remedy="Give the backup a new name.")
    with atomic_write(path, private=True) as draft:
        if isinstance(database.backend, SqliteBackend):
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
    """Fill an empty calendar from the backup at `path`.

    The backup is read through a temporary copy, because opening an older backup would migrate it.
    """
    _require_backup(path)
    _require_empty(tx, backend)
    with _scratch_file() as scratch:
        copy_file(path, scratch)
        with closing(_open_copy(scratch, path)) as copy, copy.transaction(write=False) as source:
            for table in _AUTO_FILLED_TABLES:
                tx.session.execute_and_invalidate(table.delete())
            _copy(source, tx, backend)


def _require_backup(path: Path) -> None:
    if not path.is_file() or not path.stat().st_size:
        raise InputError(f"There is no backup at {path}.")


def _require_empty(tx: Transaction, backend: Backend) -> None:
    for table in _COPIED_TABLES:
        if (
            table not in _AUTO_FILLED_TABLES
            and tx.session.connection.execute(table.select().limit(1)).all()
        ):
            raise InputError(
                f"The calendar {backend.location} is not empty.",
                remedy="Point `[reserve] database` at a new database, and restore into that.",
            )


def _open_copy(scratch: Path, original: Path) -> Database:
    """Open the temporary copy of a backup. An error names the original file."""
    try:
        return Database(scratch)
    except HiveError as error:
        raise InputError(error.message.replace(str(scratch), str(original))) from error


def _copy(source: Transaction, target: Transaction, backend: Backend) -> None:
    reader, writer = source.session.connection, target.session.connection
    for table in _COPIED_TABLES:
        for rows in reader.execute(_parents_first(table)).partitions(_BATCH_SIZE):
            writer.execute(table.insert(), [row._asdict() for row in rows])
        backend.reset_id_sequence(writer, table)


def _parents_first(table: sa.Table) -> sa.Executable:
    """Return a query for all rows, in which a GPU comes before the MIG slices that refer to it."""
    slices_last = [table.c.parent_id.is_not(None)] if table is bookings.devices else []
    return table.select().order_by(*slices_last, *table.primary_key)


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hive-") as folder:
        yield Path(folder, "calendar.db")
