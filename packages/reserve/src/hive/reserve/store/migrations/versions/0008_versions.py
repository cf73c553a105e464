"""Add version numbers to bookings, users, groups, rules and maintenance."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_CHANGES_OF_BOOKINGS = """
SELECT subject, count(*), max(at) FROM audit
WHERE subject LIKE 'booking:%'
    AND action IN ('move', 'extend', 'shorten', 'retitle', 'release', 'cancel', 'lapse')
GROUP BY subject
"""
_REMOVED_USERS = """
INSERT INTO versions (subject, changes)
SELECT subject, count(*) FROM audit WHERE subject LIKE 'user:%' AND action = 'remove'
GROUP BY subject
"""


def upgrade() -> None:
    """Add the version columns and table, and derive their values from the audit log."""
    op.add_column("bookings", sa.Column("version", sa.Integer, nullable=False, server_default="1"))
    op.add_column("bookings", sa.Column("changed_at", sa.BigInteger))
    op.create_table(
        "versions",
        sa.Column("subject", sa.Text, primary_key=True),
        sa.Column("changes", sa.Integer, nullable=False),
    )
    op.execute(_REMOVED_USERS)  # This keeps removed users from signing up again.
    # A calendar program that has an earlier export of a booking must see the next one as newer.
    connection = op.get_bind()
    changed = [
        {"id": int(subject.removeprefix("booking:")), "version": 1 + changes, "at": last}
        for subject, changes, last in connection.execute(sa.text(_CHANGES_OF_BOOKINGS))
    ]
    if changed:
        update = "UPDATE bookings SET version = :version, changed_at = :at WHERE id = :id"
        connection.execute(sa.text(update), changed)
