"""The runs that were started in bookings."""

import sqlalchemy as sa

from hive.reserve.domain.runs import BookedRun
from hive.reserve.store.packing import pack, unpack
from hive.reserve.store.session import Session
from hive.reserve.store.tables.bookings import metadata

_ENDED_KEPT = 20

runs = sa.Table(
    "booked_runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("booking_id", sa.ForeignKey("bookings.id", name="run_booking"), nullable=False),
    sa.Column("run", sa.Text, nullable=False),
    sa.Column("ended", sa.Boolean, nullable=False),
    sa.Column("packed", sa.LargeBinary, nullable=False),
    sa.Index("booked_runs_by_booking", "booking_id", "run", unique=True),
    sa.Index("booked_runs_by_state", "ended"),
)


class RunRecords:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection

    def get(self, booking_id: int, run_id: str) -> BookedRun | None:
        query = sa.select(runs.c.packed).filter_by(booking_id=booking_id, run=run_id)
        packed = self._connection.scalar(query)
        return unpack(BookedRun, packed) if packed else None

    def of(self, booking_id: int) -> list[BookedRun]:
        """Return the booking's runs, oldest first."""
        query = sa.select(runs.c.packed).filter_by(booking_id=booking_id).order_by(runs.c.id)
        return [unpack(BookedRun, packed) for packed in self._connection.scalars(query)]

    def open(self) -> list[tuple[int, str]]:
        """Return the booking and id of every run that is not known to have ended."""
        query = sa.select(runs.c.booking_id, runs.c.run).filter_by(ended=False)
        return [(booking_id, run_id) for booking_id, run_id in self._connection.execute(query)]

    def count_open(self, booking_id: int) -> int:
        query = sa.select(sa.func.count()).select_from(runs)
        return self._connection.scalar(query.filter_by(booking_id=booking_id, ended=False)) or 0

    def save(self, booking_id: int, run: BookedRun) -> None:
        """Add or replace the run. Of a booking's ended runs, only the newest are kept."""
        key = {"booking_id": booking_id, "run": run.id}
        values = {"ended": run.ended, "packed": pack(run)}
        if not self._connection.execute(runs.update().filter_by(**key).values(values)).rowcount:
            self._connection.execute(runs.insert().values(key | values))
            ended = sa.select(runs.c.id).filter_by(booking_id=booking_id, ended=True)
            old = ended.order_by(runs.c.id.desc()).offset(_ENDED_KEPT)
            self._connection.execute(runs.delete().where(runs.c.id.in_(old)))
