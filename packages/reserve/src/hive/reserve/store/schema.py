"""The tables as they are after the last migration."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

REVISIONS = ("0001",)
"""Every migration, in order. Listed here so that a current database opens without Alembic."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Moment(sa.TypeDecorator[datetime]):
    """Microseconds since 1970 in UTC. Unlike text, a number has one spelling and one order."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else (value - _EPOCH) // _MICROSECOND

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _MICROSECOND


metadata = sa.MetaData()

nodes = sa.Table(
    "nodes",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("retired_at", Moment),
)

devices = sa.Table(
    "devices",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("node_id", sa.ForeignKey("nodes.id", name="device_node"), nullable=False),
    sa.Column("parent_id", sa.ForeignKey("devices.id", name="device_parent")),
    sa.Column("gpu_index", sa.Integer, nullable=False),
    sa.Column("mig_index", sa.Integer),
    sa.Column("uuid", sa.Text),
    sa.Column("model", sa.Text),
    sa.Column("memory_total_mib", sa.Integer),
    sa.Column("simulated", sa.Boolean, nullable=False),
    sa.Column("retired_at", Moment),
    sa.Index("devices_by_node", "node_id"),
    sa.Index("devices_by_parent", "parent_id"),
)

bookings = sa.Table(
    "bookings",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("user_name", sa.Text, nullable=False),
    sa.Column("title", sa.Text),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("cancelled_at", Moment),
    sa.Column("lease_ends_at", Moment),
    sa.Index("bookings_by_lease", "lease_ends_at"),
    sqlite_autoincrement=True,
)

holds = sa.Table(
    "holds",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("booking_id", sa.ForeignKey("bookings.id", name="hold_booking"), nullable=False),
    sa.Column("device_id", sa.ForeignKey("devices.id", name="hold_device"), nullable=False),
    # A card can move to another node, and its history must not move with it.
    sa.Column("node_id", sa.ForeignKey("nodes.id", name="hold_node"), nullable=False),
    sa.Column("starts_at", Moment, nullable=False),
    sa.Column("ends_at", Moment, nullable=False),
    sa.Column("cancelled_at", Moment),
    sa.UniqueConstraint("booking_id", "device_id", name="one_hold_per_device"),
    sa.Index("holds_by_end", "ends_at"),
    sa.Index(
        "live_holds",
        *("device_id", "starts_at", "ends_at"),
        sqlite_where=sa.text("cancelled_at IS NULL"),
    ),
)
