"""The baseline schema, which is the format that the first release wrote."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = None

# Times are stored in microseconds since 1970.
DAY = 86_400_000_000
YEAR_9999 = 253_370_764_800_000_000


def upgrade() -> None:
    """Create every table and index of format 0005 in an empty database."""
    calendar = op.create_table("calendar", sa.Column("edition", sa.Text, nullable=False))
    op.bulk_insert(calendar, [{"edition": "new"}])
    _create_inventory()
    _create_bookings()
    _create_holds()
    _index_holds()
    _create_users()
    _create_rules()
    _create_audit_and_imports()
    _create_watcher_state()
    _create_history()
    _create_notices()
    _create_jobs()
    _create_snapshots()
    _create_server_tables()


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
        _foreign_key_column("node_id", "nodes.id", "device_node"),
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
        _foreign_key_column("booking_id", "bookings.id", "hold_booking", sa.Integer),
        _foreign_key_column("device_id", "devices.id", "hold_device"),
        _foreign_key_column("node_id", "nodes.id", "hold_node"),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("starts_at", sa.BigInteger, nullable=False),
        sa.Column("ends_at", sa.BigInteger, nullable=False),
        sa.Column("cancelled_at", sa.BigInteger),
        sa.UniqueConstraint("booking_id", "device_id", name="one_hold_per_device"),
        # A row that ends before it starts would hide other rows from the no-overlap triggers.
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


def _create_users() -> None:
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
        _foreign_key_column("user_name", "users.name", "member"),
        _foreign_key_column("group_name", "user_groups.name", "member_of"),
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


def _create_audit_and_imports() -> None:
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


def _create_watcher_state() -> None:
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


def _create_history() -> None:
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
        sa.Column("priced", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("cost", sa.Double, nullable=False, server_default="0"),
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


def _create_jobs() -> None:
    op.create_table(
        "submissions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("definition", sa.Text, nullable=False),
        sa.Column("snapshot", sa.Text),
        sa.Column("inside", sa.Integer),
    )
    submission = sa.ForeignKey("submissions.id", name="job_of")
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("submission_id", sa.Integer, submission, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("own_values", sa.Text, nullable=False),
        sa.Column("folder", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("exit_code", sa.Integer),
        sa.Column("reason", sa.Text),
        sa.Column("submitted_at", sa.BigInteger, nullable=False),
        sa.Column("queued_at", sa.BigInteger, nullable=False),
        sa.Column("expected_start", sa.BigInteger),
        sa.Column("ended_at", sa.BigInteger),
        sa.Column("booking_id", sa.Integer, sa.ForeignKey("bookings.id", name="job_booking")),
        sa.Column("attempts", sa.Text, nullable=False),
    )
    op.create_index("jobs_by_state", "jobs", ["state"])
    op.create_index("jobs_by_end", "jobs", ["ended_at"])
    op.create_index("jobs_by_submission", "jobs", ["submission_id"])


def _create_snapshots() -> None:
    op.create_table(
        "snapshots",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("pieces", sa.Integer, nullable=False),
        sa.Column("used_at", sa.BigInteger, nullable=False),
    )
    snapshot = sa.ForeignKey("snapshots.digest", name="piece_of")
    op.create_table(
        "snapshot_pieces",
        sa.Column("digest", sa.Text, snapshot, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )


def _create_server_tables() -> None:
    op.create_table(
        "credentials",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger),
        sa.Column("last_used_at", sa.BigInteger),
        sqlite_autoincrement=True,
    )
    op.create_index("credentials_by_digest", "credentials", ["digest"], unique=True)
    op.create_table(
        "receipts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("ids", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
    )
    op.create_index("receipts_by_key", "receipts", ["user_name", "key"])
    op.create_table(
        "registered_nodes",
        sa.Column("place", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("definition", sa.Text, nullable=False),
    )


def _partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(name, table, columns, sqlite_where=condition, postgresql_where=condition)


def _foreign_key_column(
    name: str, target: str, constraint: str, kind: type[sa.Text | sa.Integer] = sa.Text
) -> sa.Column[object]:
    return sa.Column(name, kind, sa.ForeignKey(target, name=constraint), nullable=False)
