"""Jobs, what was submitted for them, and snapshots of folders."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _create_jobs()
    _create_snapshots()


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
