"""The watcher's lease and readings, history, use of GPUs, and notices."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _create_present()
    _create_past()
    _create_notices()


def _create_present() -> None:
    op.create_table(
        "watcher",
        sa.Column("token", sa.Text, primary_key=True),
        sa.Column("machine", sa.Text, nullable=False),
        sa.Column("ends_at", sa.BigInteger, nullable=False),
        sa.Column("packed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "readings",
        sa.Column("node_id", sa.Text, primary_key=True),
        sa.Column("saved_at", sa.BigInteger, nullable=False),
        sa.Column("packed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "permits",
        sa.Column("user_name", sa.Text, primary_key=True),
        sa.Column("node_id", sa.Text, primary_key=True),
        sa.Column("asked_at", sa.BigInteger, nullable=False),
        sa.Column("answered_at", sa.BigInteger),
        sa.Column("packed", sa.LargeBinary),
    )
    op.create_index("permits_by_answer", "permits", ["answered_at"])


def _create_past() -> None:
    op.create_table(
        "samples",
        sa.Column("node_id", sa.Text, primary_key=True),
        sa.Column("step", sa.BigInteger, primary_key=True),
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("packed", sa.LargeBinary, nullable=False),
    )
    op.create_index("samples_by_age", "samples", ["step", "at", "node_id"])
    op.create_table(
        "gpu_time",
        sa.Column("step", sa.BigInteger, primary_key=True),
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("user_name", sa.Text, primary_key=True),
        sa.Column("node_id", sa.Text, primary_key=True),
        sa.Column("simulated", sa.Boolean, primary_key=True),
        sa.Column("used", sa.BigInteger, nullable=False),
        sa.Column("idle", sa.BigInteger, nullable=False),
        sa.Column("unbooked", sa.BigInteger, nullable=False),
    )


def _create_notices() -> None:
    op.create_table(
        "notices",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("user_name", sa.Text),
        sa.Column("routed", sa.Boolean, nullable=False),
        sa.Column("packed", sa.LargeBinary, nullable=False),
    )
    op.create_index("notices_by_key", "notices", ["key", "at"])
    op.create_index("notices_by_age", "notices", ["routed", "at"])
    notice = sa.ForeignKey("notices.id", name="delivery_notice")
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("notice_id", sa.Integer, notice, nullable=False),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("personal", sa.Boolean, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("due_at", sa.BigInteger),
    )
    op.create_index("deliveries_by_notice", "deliveries", ["notice_id"])
    op.create_index("deliveries_by_time", "deliveries", ["due_at"])
