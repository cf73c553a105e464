"""The watcher's tables. They refer to nodes and users without foreign keys."""

import sqlalchemy as sa

from hive.reserve.store.tables.bookings import Moment, metadata

watcher = sa.Table(
    "watcher",
    metadata,
    # One row at most, which stays when its watcher stops.
    sa.Column("token", sa.Text, primary_key=True),
    sa.Column("machine", sa.Text, nullable=False),
    sa.Column("ends_at", Moment, nullable=False),
    sa.Column("packed", sa.LargeBinary, nullable=False),
)

readings = sa.Table(
    "readings",
    metadata,
    sa.Column("node_id", sa.Text, primary_key=True),
    sa.Column("saved_at", sa.BigInteger, nullable=False),
    sa.Column("packed", sa.LargeBinary, nullable=False),
)

permits = sa.Table(
    "permits",
    metadata,
    sa.Column("user_name", sa.Text, primary_key=True),
    sa.Column("node_id", sa.Text, primary_key=True),
    sa.Column("asked_at", Moment, nullable=False),
    sa.Column("answered_at", Moment),
    sa.Column("packed", sa.LargeBinary),
    sa.Index("permits_by_answer", "answered_at"),
)

samples = sa.Table(
    "samples",
    metadata,
    sa.Column("node_id", sa.Text, primary_key=True),
    sa.Column("step", sa.BigInteger, primary_key=True),
    sa.Column("at", sa.BigInteger, primary_key=True),
    sa.Column("packed", sa.LargeBinary, nullable=False),
    sa.Index("samples_by_age", "step", "at", "node_id"),
)

usage = sa.Table(
    "gpu_time",
    metadata,
    sa.Column("step", sa.BigInteger, primary_key=True),
    sa.Column("at", sa.BigInteger, primary_key=True),
    sa.Column("user_name", sa.Text, primary_key=True),
    sa.Column("node_id", sa.Text, primary_key=True),
    sa.Column("simulated", sa.Boolean, primary_key=True),
    sa.Column("used", sa.BigInteger, nullable=False),
    sa.Column("idle", sa.BigInteger, nullable=False),
    sa.Column("unbooked", sa.BigInteger, nullable=False),
    sa.Column("priced", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("cost", sa.Double, nullable=False, server_default="0"),
)

notices = sa.Table(
    "notices",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("at", Moment, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("user_name", sa.Text),
    sa.Column("routed", sa.Boolean, nullable=False),
    sa.Column("packed", sa.LargeBinary, nullable=False),
    sa.Index("notices_by_key", "key", "at"),
    sa.Index("notices_by_age", "routed", "at"),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("notice_id", sa.ForeignKey("notices.id", name="delivery_notice"), nullable=False),
    sa.Column("channel", sa.Text, nullable=False),
    sa.Column("address", sa.Text, nullable=False),
    sa.Column("personal", sa.Boolean, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("tries", sa.Integer, nullable=False),
    sa.Column("error", sa.Text),
    sa.Column("due_at", Moment),
    sa.Index("deliveries_by_notice", "notice_id"),
    sa.Index("deliveries_by_time", "due_at"),
)

TRANSIENT_TABLES = (watcher, readings, permits)
"""The tables that describe the running watcher, and so are not restored from a backup."""
