"""Add the table of the runs that were started in bookings."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    """Create `booked_runs` and its indexes."""
    op.create_table(
        "booked_runs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column(
            "booking_id",
            sa.Integer,
            sa.ForeignKey("bookings.id", name="run_booking"),
            nullable=False,
        ),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("ended", sa.Boolean, nullable=False),
        sa.Column("packed", sa.LargeBinary, nullable=False),
    )
    op.create_index("booked_runs_by_booking", "booked_runs", ["booking_id", "run"], unique=True)
    op.create_index("booked_runs_by_state", "booked_runs", ["ended"])
