"""The tables of the job queue."""

import sqlalchemy as sa

from hive.reserve.store.tables.bookings import Moment, metadata

submissions = sa.Table(
    "submissions",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("definition", sa.Text, nullable=False),
    # Parts of the definition, repeated for the queries that need them.
    sa.Column("snapshot", sa.Text),
    sa.Column("inside", sa.Integer),
    sa.Column("has_env", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("names_devices", sa.Boolean, nullable=False, server_default=sa.false()),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.ForeignKey("submissions.id", name="job_of"), nullable=False),
    sa.Column("user_name", sa.Text, nullable=False),
    sa.Column("own_values", sa.Text, nullable=False),
    sa.Column("folder", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("exit_code", sa.Integer),
    sa.Column("reason", sa.Text),
    sa.Column("submitted_at", Moment, nullable=False),
    sa.Column("queued_at", Moment, nullable=False),
    sa.Column("expected_start", Moment),
    sa.Column("ended_at", Moment),
    sa.Column("booking_id", sa.ForeignKey("bookings.id", name="job_booking")),
    sa.Column("attempts", sa.Text, nullable=False),
    sa.Index("jobs_by_state", "state"),
    sa.Index("jobs_by_end", "ended_at"),
    sa.Index("jobs_by_submission", "submission_id"),
)

unfetched_results = sa.Table(
    "unfetched_results",
    metadata,
    sa.Column("node_id", sa.Text, primary_key=True),
    sa.Column("job_id", sa.ForeignKey("jobs.id", name="results_of"), primary_key=True),
)

snapshots = sa.Table(
    "snapshots",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("user_name", sa.Text, nullable=False),
    sa.Column("pieces", sa.Integer, nullable=False),
    sa.Column("used_at", Moment, nullable=False),
)

pieces = sa.Table(
    "snapshot_pieces",
    metadata,
    sa.Column("digest", sa.ForeignKey("snapshots.digest", name="piece_of"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
