"""Nodes and their devices, bookings and their holds, people, rules, and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

DAY = 86_400_000_000
YEAR_9999 = 253_370_764_800_000_000


def upgrade() -> None:
    calendar = op.create_table("calendar", sa.Column("edition", sa.Text, nullable=False))
    op.bulk_insert(calendar, [{"edition": "new"}])
    _create_inventory()
    _create_bookings()
    _create_holds()
    _index_holds()
    _create_people()
    _create_rules()
    _create_records()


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
        sa.Column("description", sa.Text),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("cancelled_at", sa.BigInteger),
        sa.Column("lease_ends_at", sa.BigInteger),
    )
    _partial_index("leased_bookings", "bookings", ["lease_ends_at"], "lease_ends_at IS NOT NULL")


def _create_holds() -> None:
    op.create_table(
        "holds",
        sa.Column("id", sa.Integer, primary_key=True),
        _reference("booking_id", "bookings.id", "hold_booking", sa.Integer),
        _reference("device_id", "devices.id", "hold_device"),
        _reference("node_id", "nodes.id", "hold_node"),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("starts_at", sa.BigInteger, nullable=False),
        sa.Column("ends_at", sa.BigInteger, nullable=False),
        sa.Column("cancelled_at", sa.BigInteger),
        sa.UniqueConstraint("booking_id", "device_id", name="one_hold_per_device"),
        # One inverted row would hide others from the no-overlap triggers.
        sa.CheckConstraint("starts_at < ends_at", name="start_before_end"),
        # SQLite lets text into any column, and sorts it after every number.
        sa.CheckConstraint(f"starts_at >= 0 AND ends_at < {YEAR_9999}", name="times_in_range"),
    )


def _index_holds() -> None:
    user_first = ["user_name", "ends_at", "starts_at", "cancelled_at", "booking_id"]
    device_first = ["device_id", "starts_at", "ends_at", "booking_id", "cancelled_at"]
    period_first = ["ends_at", "starts_at", "device_id", "booking_id", "cancelled_at"]
    live = "cancelled_at IS NULL"
    op.create_index("holds_by_user", "holds", user_first)
    _partial_index("live_holds", "holds", device_first, live)
    _partial_index("short_holds", "holds", period_first, f"{live} AND ends_at - starts_at <= {DAY}")
    _partial_index("long_holds", "holds", period_first, f"{live} AND ends_at - starts_at > {DAY}")


def _create_people() -> None:
    op.create_table(
        "users",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("email", sa.Text),
        sa.Column("password_hash", sa.Text),
    )
    op.create_table(
        "user_groups",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("is_default", sa.Boolean, nullable=False),
    )
    op.create_table(
        "memberships",
        _reference("user_name", "users.name", "member"),
        _reference("group_name", "user_groups.name", "member_of"),
        sa.PrimaryKeyConstraint("user_name", "group_name"),
    )


def _create_rules() -> None:
    op.create_table(
        "rules",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("definition", sa.Text, nullable=False),
    )
    op.create_table(
        "maintenance",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("hardware", sa.Text, nullable=False),
        sa.Column("starts_at", sa.BigInteger, nullable=False),
        sa.Column("ends_at", sa.BigInteger),
        sa.Column("reason", sa.Text),
        sqlite_autoincrement=True,
    )


def _create_records() -> None:
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
    )
    op.create_table(
        "imported",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
    )


def _partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(name, table, columns, sqlite_where=condition, postgresql_where=condition)


def _reference(
    name: str, target: str, constraint: str, kind: type[sa.Text | sa.Integer] = sa.Text
) -> sa.Column[object]:
    return sa.Column(name, kind, sa.ForeignKey(target, name=constraint), nullable=False)
