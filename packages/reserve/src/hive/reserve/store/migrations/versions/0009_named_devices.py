"""Marks the submissions that name single GPUs, which must follow a GPU whose id changes."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    """Add the column `submissions.names_devices`, and fill it from the stored definitions."""
    column = sa.Column("names_devices", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("submissions", column)
    connection = op.get_bind()
    definitions = connection.execute(sa.text("SELECT id, definition FROM submissions"))
    marked = [
        {"id": submission_id}
        for submission_id, text in definitions
        if (json.loads(text).get("where") or {}).get("devices")
    ]
    if marked:
        update = sa.text("UPDATE submissions SET names_devices = TRUE WHERE id = :id")
        connection.execute(update, marked)
