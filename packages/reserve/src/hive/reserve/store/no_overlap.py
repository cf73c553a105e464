"""The triggers with which SQLite itself refuses to give out a device twice.

They belong to no migration. Alembic drops a table's triggers silently when it rebuilds the table,
so they are taken off before every upgrade and put back after it.
"""

import sqlalchemy as sa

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


def is_enforced(connection: sa.Connection) -> bool:
    found = connection.scalars(sa.text("SELECT sql FROM sqlite_master WHERE type = 'trigger'"))
    return set(_TRIGGERS.values()) <= set(found)


def suspend(connection: sa.Connection) -> None:
    for name in _TRIGGERS:
        connection.exec_driver_sql(f"DROP TRIGGER IF EXISTS {name}")


def enforce(connection: sa.Connection) -> None:
    """Create the triggers, and pass every hold through them. An overlap is an IntegrityError."""
    for statement in _TRIGGERS.values():
        connection.exec_driver_sql(statement)
    connection.exec_driver_sql("UPDATE holds SET ends_at = ends_at")
