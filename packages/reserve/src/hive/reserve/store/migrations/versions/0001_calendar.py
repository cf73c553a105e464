"""Nodes, their devices, bookings, and one hold for each device of a booking."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

YEAR_9999 = 253_370_764_800_000_000


def upgrade() -> None:
    _create_inventory()
    _create_bookings()
    _create_holds()


def _create_inventory() -> None:
    op.create_table(
        "nodes",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("retired_at", sa.BigInteger),
    )
    op.create_table(
        "devices",
        sa.Column("id", sa.Text, primary_key=True),
        _reference("node_id", "nodes.id", "device_node"),
        sa.Column("parent_id", sa.Text, sa.ForeignKey("devices.id", name="device_parent")),
        sa.Column("gpu_index", sa.Integer, nullable=False),
        sa.Column("mig_index", sa.Integer),
        sa.Column("uuid", sa.Text),
        sa.Column("model", sa.Text),
        sa.Column("memory_total_mib", sa.Integer),
        sa.Column("simulated", sa.Boolean, nullable=False),
        sa.Column("retired_at", sa.BigInteger),
    )
    op.create_index("devices_by_node", "devices", ["node_id"])
    op.create_index("devices_by_parent", "devices", ["parent_id"])


def _create_bookings() -> None:
    op.create_table(
        "bookings",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("title", sa.Text),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("cancelled_at", sa.BigInteger),
        sa.Column("lease_ends_at", sa.BigInteger),
        sqlite_autoincrement=True,
    )
    op.create_index("bookings_by_lease", "bookings", ["lease_ends_at"])


def _create_holds() -> None:
    op.create_table(
        "holds",
        sa.Column("id", sa.Integer, primary_key=True),
        _reference("booking_id", "bookings.id", "hold_booking", sa.Integer),
        _reference("device_id", "devices.id", "hold_device"),
        _reference("node_id", "nodes.id", "hold_node"),
        sa.Column("starts_at", sa.BigInteger, nullable=False),
        sa.Column("ends_at", sa.BigInteger, nullable=False),
        sa.Column("cancelled_at", sa.BigInteger),
        sa.UniqueConstraint("booking_id", "device_id", name="one_hold_per_device"),
        # One inverted row would hide others from the no-overlap triggers.
        sa.CheckConstraint("starts_at < ends_at", name="start_before_end"),
        # SQLite lets text into any column, and sorts it after every number.
        sa.CheckConstraint(f"starts_at >= 0 AND ends_at < {YEAR_9999}", name="times_in_range"),
    )
    op.create_index("holds_by_end", "holds", ["ends_at"])
    op.create_index(
        "live_holds",
        "holds",
        ["device_id", "starts_at", "ends_at"],
        sqlite_where=sa.text("cancelled_at IS NULL"),
    )


def _reference(
    name: str, target: str, constraint: str, kind: type[sa.Text | sa.Integer] = sa.Text
) -> sa.Column[object]:
    return sa.Column(name, kind, sa.ForeignKey(target, name=constraint), nullable=False)
