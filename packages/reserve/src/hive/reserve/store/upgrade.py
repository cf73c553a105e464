"""Brings a database to the current schema, once, however many processes open it together."""

import logging
import threading
from pathlib import Path

import sqlalchemy as sa

from hive.core import HiveError
from hive.reserve.store import no_overlap, sqlite
from hive.reserve.store.schema import REVISIONS

MIGRATIONS = Path(__file__).with_name("migrations")

_log = logging.getLogger("hive")
_alembic_in_use = threading.Lock()  # Alembic keeps the running migration in module globals.


def make_current(connection: sa.Connection, path: Path) -> None:
    with sqlite.transaction(connection, write=False):
        if _is_current(connection, path):
            return
    # Rebuilding a table needs foreign keys off, which cannot be done inside a transaction. The
    # connection leaves the pool so that nothing else gets it in that state.
    connection.detach()
    with connection.begin():
        connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
    with sqlite.transaction(connection, write=True):
        if not _is_current(connection, path):
            _upgrade(connection, path)


def _is_current(connection: sa.Connection, path: Path) -> bool:
    return _revision(connection, path) == REVISIONS[-1] and no_overlap.is_enforced(connection)


def _revision(connection: sa.Connection, path: Path) -> str | None:
    """None for an empty database. One that this release must not touch is refused."""
    tables = set(sa.inspect(connection).get_table_names())
    if not tables:
        return None
    if not {"alembic_version", "bookings"} <= tables:
        raise HiveError(
            f"{path} is another program's database, not a hive calendar.",
            remedy="Point `[reserve] database` at a new file.",
        )
    revision: str = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if revision not in REVISIONS:
        raise HiveError(
            f"The calendar {path} is from a newer hive: its format is {revision}, and this one "
            f"reads up to {REVISIONS[-1]}.",
            remedy="Upgrade hivectl-reserve.",
        )
    return revision


def _upgrade(connection: sa.Connection, path: Path) -> None:
    no_overlap.suspend(connection)
    if _revision(connection, path) == REVISIONS[-1]:
        _log.warning("The calendar %s had lost its rule against overlaps. Restoring it.", path)
    else:
        _migrate(connection)
    try:
        no_overlap.enforce(connection)
    except sa.exc.IntegrityError as error:
        raise HiveError(
            f"The calendar {path} has overlapping bookings, so something else has changed it.",
            remedy="Restore it from a copy, or delete the overlapping rows of its table `holds`.",
        ) from error


def _migrate(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _alembic_in_use:
        command.upgrade(config, "head")
