"""Schema upgrades, which run once even if many processes open the database together.

The constraint against overlapping holds belongs to no migration. Alembic silently drops an SQLite
table's triggers when it rebuilds the table, so the constraint is dropped before every upgrade and
created again after it.
"""

import logging
import threading
from pathlib import Path

import sqlalchemy as sa

from hive.core import HiveError
from hive.reserve.store.backend import Backend

MIGRATIONS = Path(__file__).with_name("migrations")
REVISIONS = ("0005", "0006", "0007", "0008", "0009")
"""The formats that this release can open, oldest first. Each has a script in `MIGRATIONS`."""

_log = logging.getLogger("hive")
_alembic_in_use = threading.Lock()  # Alembic keeps the running migration in module globals.


def upgrade_if_needed(backend: Backend, connection: sa.Connection) -> None:
    """Create or migrate the schema, and restore the overlap constraint if it is missing."""
    with backend.transaction(connection, write=False):
        if _is_current(backend, connection):
            return
    with backend.upgrade_transaction(connection):
        if not _is_current(backend, connection):
            _upgrade(backend, connection)


def check_revision(backend: Backend, revision: str) -> None:
    """Raise HiveError if the database has a format that this release cannot open."""
    if revision in REVISIONS:
        return
    if revision < REVISIONS[0]:
        raise HiveError(
            f"The calendar {backend.location} has format {revision}, which is too old to upgrade. "
            f"The oldest format that hive reads is {REVISIONS[0]}.",
            remedy="Open it once with the first release of hivectl-reserve, which upgrades it, "
            "or point `[reserve] database` at a new database.",
        )
    raise HiveError(
        f"The calendar {backend.location} is from a newer hive: its format is {revision}, "
        f"and this one reads up to {REVISIONS[-1]}.",
        remedy="Upgrade hivectl-reserve.",
    )


def _is_current(backend: Backend, connection: sa.Connection) -> bool:
    return _revision(backend, connection) == REVISIONS[-1] and backend.has_overlap_constraint(
        connection
    )


def _revision(backend: Backend, connection: sa.Connection) -> str | None:
    """Return the database's format, or None if it is empty. Refuse one that hive cannot open."""
    tables = set(sa.inspect(connection).get_table_names())
    if not tables:
        return None
    if not {"alembic_version", "calendar"} <= tables:
        raise HiveError(
            f"{backend.location} is another program's database, not a hive calendar.",
            remedy="Give the calendar a new database in `[reserve] database`.",
        )
    revision: str = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    check_revision(backend, str(revision))  # It is None if someone has emptied the table.
    return revision


def _upgrade(backend: Backend, connection: sa.Connection) -> None:
    revision = _revision(backend, connection)
    if revision == REVISIONS[-1]:
        message = "The calendar %s had lost its rule against overlaps. Restoring it."
        _log.warning(message, backend.location)
    elif revision:
        backend.before_migration(revision)
    backend.drop_overlap_constraint(connection)
    _migrate(connection)
    try:
        backend.create_overlap_constraint(connection)
    except sa.exc.IntegrityError as error:
        raise HiveError(
            f"The calendar {backend.location} has overlapping bookings, which means that "
            "another program has changed it.",
            remedy="Restore it from a backup, or delete the overlapping rows of its table `holds`.",
        ) from error


def _migrate(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _alembic_in_use:
        command.upgrade(config, "head")
