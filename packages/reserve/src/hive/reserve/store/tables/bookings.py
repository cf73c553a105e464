"""The tables of nodes, bookings, rules and the audit log, and the metadata of all tables."""

from datetime import datetime

import sqlalchemy as sa

from hive.reserve.domain.spans import DAY, moment, tick

SHORT = DAY
"""The longest hold in the `short_holds` index, which a query can bound at both ends."""

LIVE = "cancelled_at IS NULL"
LIVE_AND_SHORT = f"{LIVE} AND ends_at - starts_at <= {SHORT}"
LIVE_AND_LONG = f"{LIVE} AND ends_at - starts_at > {SHORT}"


class Moment(sa.TypeDecorator[datetime]):
    """A column type that stores a time as microseconds since 1970 in UTC.

    Unlike text, a number has one spelling and one order.
    """

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> int | None:
        """Convert a time to the number that is stored."""
        return None if value is None else tick(value)

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> datetime | None:
        """Convert a stored number to a time in UTC."""
        return None if value is None else moment(value)


def _partial_index(name: str, *columns: str, where: str) -> sa.Index:
    return sa.Index(name, *columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


metadata = sa.MetaData()

calendar = sa.Table(
    "calendar",
    metadata,
    # The only row names the cache generation, which changes with the nodes, GPUs or rules.
    sa.Column("edition", sa.Text, nullable=False),
)

nodes = sa.Table(
    "nodes",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("retired_at", Moment),
)

registered = sa.Table(
    "registered_nodes",
    metadata,
    sa.Column("place", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("definition", sa.Text, nullable=False),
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
    sa.Column("description", sa.Text),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("cancelled_at", Moment),
    sa.Column("lease_ends_at", Moment),
    sa.Column("version", sa.Integer, nullable=False, server_default="1"),
    sa.Column("changed_at", Moment),
    _partial_index("leased_bookings", "lease_ends_at", where="lease_ends_at IS NOT NULL"),
)

# A covering index in SQLite needs every column of the query, including those in its WHERE.
_DEVICE_FIRST = ("device_id", "starts_at", "ends_at", "booking_id", "cancelled_at")
_PERIOD_FIRST = ("ends_at", "starts_at", "device_id", "booking_id", "cancelled_at")

holds = sa.Table(
    "holds",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("booking_id", sa.ForeignKey("bookings.id", name="hold_booking"), nullable=False),
    sa.Column("device_id", sa.ForeignKey("devices.id", name="hold_device"), nullable=False),
    # A card can move to another node, and its history must not move with it.
    sa.Column("node_id", sa.ForeignKey("nodes.id", name="hold_node"), nullable=False),
    # A copy of the booking's user, so that one index finds a user's week in a long history.
    sa.Column("user_name", sa.Text, nullable=False),
    sa.Column("starts_at", sa.BigInteger, nullable=False),
    sa.Column("ends_at", sa.BigInteger, nullable=False),
    sa.Column("cancelled_at", Moment),
    sa.UniqueConstraint("booking_id", "device_id", name="one_hold_per_device"),
    sa.Index("holds_by_user", "user_name", "ends_at", "starts_at", "cancelled_at", "booking_id"),
    _partial_index("live_holds", *_DEVICE_FIRST, where=LIVE),
    _partial_index("short_holds", *_PERIOD_FIRST, where=LIVE_AND_SHORT),
    _partial_index("long_holds", *_PERIOD_FIRST, where=LIVE_AND_LONG),
)

users = sa.Table(
    "users",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("email", sa.Text),
    sa.Column("password_hash", sa.Text),
)

groups = sa.Table(
    "user_groups",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("is_default", sa.Boolean, nullable=False),
)

memberships = sa.Table(
    "memberships",
    metadata,
    sa.Column("user_name", sa.ForeignKey("users.name", name="member"), primary_key=True),
    sa.Column("group_name", sa.ForeignKey("user_groups.name", name="member_of"), primary_key=True),
)

rules = sa.Table(
    "rules",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("definition", sa.Text, nullable=False),
)

maintenance = sa.Table(
    "maintenance",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("hardware", sa.Text, nullable=False),
    sa.Column("starts_at", Moment, nullable=False),
    sa.Column("ends_at", Moment),
    sa.Column("reason", sa.Text),
    sqlite_autoincrement=True,
)

# How often each user, group, rule and maintenance was changed or removed. A row outlasts its
# subject, so that one which is added again under the same name never repeats a version.
versions = sa.Table(
    "versions",
    metadata,
    sa.Column("subject", sa.Text, primary_key=True),
    sa.Column("changes", sa.Integer, nullable=False),
)

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("at", Moment, nullable=False),
    sa.Column("user_name", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("detail", sa.Text, nullable=False),
)

imported = sa.Table(
    "imported",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
)
