"""The PostgreSQL backend, in which writers take one lock in turn, as they do in SQLite.

A constraint can keep two holds apart, but it cannot keep a user within a quota, and bookings of
several GPUs would deadlock on it. A single lock solves both problems, and is held for only a few
milliseconds at a time.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from functools import partial
from typing import Any

import sqlalchemy as sa

from hive.core import HiveError, InputError
from hive.reserve.domain.errors import DatabaseError
from hive.reserve.store.backend import CalendarState, Timeouts

MIGRATION_TIMEOUT_S = 3600
"""The deadline for one statement of an upgrade, which may rebuild a very large index."""

_UPGRADE_LOCK = int.from_bytes(b"hive")
_REMEDIES = {
    "42501": "Ask the database's owner for the right to create, read and change tables in it.",
    "55P03": "Another program keeps it locked. Close that program and try again.",
    "0A000": "Install PostgreSQL's contrib modules, for the extension btree_gist.",
}

# The clock is read outside the subquery, and so after the wait for the lock.
_READ_STATE = """
SELECT version_num, edition, clock_timestamp()
FROM alembic_version, (SELECT edition FROM calendar {}) AS calendar"""

_CONSTRAINT = """
ALTER TABLE holds ADD CONSTRAINT no_overlap
EXCLUDE USING gist (int8range(starts_at, ends_at) WITH &&, device_id WITH =)
WHERE (cancelled_at IS NULL)"""

# The constraint cannot see that a MIG slice is part of its GPU. Locking the GPU's row makes the
# second of two racing inserts wait, and then see the first.
_FUNCTION = """
CREATE OR REPLACE FUNCTION no_overlap_with_relatives() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    relative record;
BEGIN
    FOR relative IN
        SELECT parent_id AS id, parent_id AS card FROM devices
        WHERE id = NEW.device_id AND parent_id IS NOT NULL
        UNION ALL SELECT id, parent_id FROM devices WHERE parent_id = NEW.device_id
    LOOP
        PERFORM FROM devices WHERE id = relative.card FOR NO KEY UPDATE;
        IF NEW.starts_at < (
            SELECT ends_at FROM holds
            WHERE device_id = relative.id AND cancelled_at IS NULL AND starts_at < NEW.ends_at
            ORDER BY starts_at DESC LIMIT 1
        ) THEN
            RAISE exclusion_violation
            USING MESSAGE = 'no_overlap: the device is already booked at that time';
        END IF;
    END LOOP;
    RETURN NULL;
END $$"""

_TRIGGER = """
CREATE TRIGGER no_overlap_with_relatives AFTER INSERT OR UPDATE ON holds
FOR EACH ROW WHEN (NEW.cancelled_at IS NULL) EXECUTE FUNCTION no_overlap_with_relatives()"""

_IS_ENFORCED = """
SELECT EXISTS (
    SELECT FROM pg_constraint WHERE conrelid = to_regclass('holds') AND conname = 'no_overlap'
) AND EXISTS (
    SELECT FROM pg_trigger
    WHERE tgrelid = to_regclass('holds') AND tgname = 'no_overlap_with_relatives'
        AND tgenabled != 'D'
)"""


class PostgresqlBackend:
    """A calendar in the PostgreSQL database at a URL."""

    private = False

    def __init__(self, url: str, timeouts: Timeouts) -> None:
        address = _parse_url(url)
        self.location = _without_secrets(address)
        self.engine = _create_engine(address, timeouts)

    @contextmanager
    def transaction(
        self, connection: sa.Connection, *, write: bool, wait: bool = True
    ) -> Iterator[None]:
        """Run a block in a transaction. A writer gets its lock in `read_state`."""
        level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        with connection.begin():
            connection.exec_driver_sql(f"BEGIN ISOLATION LEVEL {level}")
            if not wait:
                connection.exec_driver_sql("SET LOCAL lock_timeout = '1ms'")
            yield

    def read_state(self, connection: sa.Connection, *, write: bool) -> CalendarState:
        """Read the revision, cache generation and server time. A writer also locks the calendar."""
        query = _READ_STATE.format("FOR UPDATE" if write else "")
        revision, generation, now = connection.exec_driver_sql(query).one()
        return CalendarState(revision, generation, now.astimezone(UTC))

    @contextmanager
    def upgrade_transaction(self, connection: sa.Connection) -> Iterator[None]:
        """Run a block under an advisory lock, with a deadline long enough for a migration."""
        with self.transaction(connection, write=True):
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_UPGRADE_LOCK})")
            driver: Any = connection.connection.driver_connection
            with driver.override_timeout(MIGRATION_TIMEOUT_S):
                yield

    def before_migration(self, revision: str) -> None:
        """Do nothing: a server's admin makes its backups, and a failed migration is rolled back."""

    def after_open(self, connection: sa.Connection) -> None:
        """Do nothing, because each session is set up when it connects."""

    def has_overlap_constraint(self, connection: sa.Connection) -> bool:
        """Return whether the exclusion constraint exists and the trigger is enabled."""
        return bool(connection.exec_driver_sql(_IS_ENFORCED).scalar())

    def drop_overlap_constraint(self, connection: sa.Connection) -> None:
        """Drop the exclusion constraint and the trigger, if they exist."""
        connection.exec_driver_sql(
            "ALTER TABLE IF EXISTS holds DROP CONSTRAINT IF EXISTS no_overlap"
        )
        connection.exec_driver_sql("DROP FUNCTION IF EXISTS no_overlap_with_relatives CASCADE")

    def create_overlap_constraint(self, connection: sa.Connection) -> None:
        """Create the exclusion constraint and the trigger, and check the existing holds."""
        for statement in (
            "CREATE EXTENSION IF NOT EXISTS btree_gist",
            _CONSTRAINT,
            _FUNCTION,
            _TRIGGER,
            "UPDATE holds SET ends_at = ends_at FROM devices "
            "WHERE devices.id = device_id AND parent_id IS NOT NULL",
        ):
            connection.exec_driver_sql(statement)

    def reset_id_sequence(self, connection: sa.Connection, table: sa.Table) -> None:
        """Set the table's id sequence to its largest id."""
        if (column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))

    def translate_error(self, error: BaseException) -> DatabaseError:
        """Return the error to show, with the remedy for the server's SQLSTATE."""
        cause = str(error).partition("\n")[0].rstrip(".")
        state = getattr(error, "sqlstate", None)
        unreachable = "Check that the server is running and that `[reserve] database` is correct."
        return DatabaseError(
            f"Cannot use the calendar {self.location}: {cause}.",
            remedy=_REMEDIES.get(state) if state else unreachable,
        )


def _parse_url(url: str) -> sa.URL:
    try:
        address = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        address = None
    # An unescaped @ would leave the rest of the password in the host's name, and so in messages.
    if address is None or "@" in (address.host or ""):
        raise InputError(
            "`[reserve] database` is not a PostgreSQL URL.",
            remedy="Write postgresql://USER:PASSWORD@HOST:PORT/NAME, with %40 for @ in a password.",
        )
    return address


def _without_secrets(address: sa.URL) -> str:
    host_and_port = {key: value for key, value in address.query.items() if key in ("host", "port")}
    shown = sa.URL.create(
        "postgresql",
        address.username,
        None,
        address.host,
        address.port,
        address.database,
        host_and_port,
    )
    return shown.render_as_string()


def _create_engine(address: sa.URL, timeouts: Timeouts) -> sa.Engine:
    query = {**_socket_options(timeouts), **address.query}
    try:
        engine = sa.create_engine(
            address.set(drivername="postgresql+psycopg", query=query),
            connect_args={"autocommit": True, "client_encoding": "utf8"},
            pool_pre_ping=True,
            max_overflow=-1,
            use_native_hstore=False,
        )
    except ImportError as error:
        raise HiveError(
            "PostgreSQL's driver is not installed.",
            remedy="Run `pip install 'psycopg[binary]'`.",
        ) from error
    sa.event.listen(engine, "do_connect", partial(_connect, timeouts))
    sa.event.listen(engine, "connect", partial(_set_up_session, timeouts))
    engine.dialect.do_ping = partial(_ping, timeouts)  # type: ignore[method-assign]
    return engine


def _socket_options(timeouts: Timeouts) -> dict[str, str]:
    """Return the libpq options that make it notice early that a host is gone or has restarted."""
    return {
        "connect_timeout": str(math.ceil(timeouts.connect_s)),
        "keepalives_idle": str(math.ceil(timeouts.connect_s / 2)),
        "keepalives_interval": str(math.ceil(timeouts.connect_s / 2)),
        "keepalives_count": "5",
    }


def _connect(
    timeouts: Timeouts, _dialect: object, _record: object, args: Any, options: Any
) -> object:
    from hive.reserve.store.postgresql_timeouts import DeadlineConnection

    connection = DeadlineConnection.connect(*args, **options)
    connection.timeout_s = timeouts.call_s
    return connection


def _ping(timeouts: Timeouts, connection: Any) -> bool:
    """Test a pooled connection. If it fails, the pool drops all of them and reconnects."""
    with connection.override_timeout(timeouts.connect_s):
        connection.execute(";")
    return True


def _set_up_session(timeouts: Timeouts, connection: Any, _: object) -> None:
    connection.execute(
        f"SET lock_timeout = {math.ceil(timeouts.lock_s * 1000)};"
        f"SET idle_in_transaction_session_timeout = {math.ceil(timeouts.idle_s * 1000)}"
    )
