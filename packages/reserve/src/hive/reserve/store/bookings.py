"""Storage of bookings, and of the runs in them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby

import sqlalchemy as sa

from hive.reserve.domain.bookings import Booking, Hold, in_order
from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.runs import BookedRun
from hive.reserve.domain.spans import Span, moment, tick
from hive.reserve.store.holds import live_holds, parameters
from hive.reserve.store.nodes import NodeRecords
from hive.reserve.store.session import MAX_ID, PreparedStatement, Row, Session, pack, unpack
from hive.reserve.store.tables.bookings import bookings, holds, metadata

_ROWS = (
    sa.select(
        bookings,
        *(holds.c.device_id, holds.c.node_id, holds.c.starts_at, holds.c.ends_at),
        holds.c.cancelled_at.is_not(None).label("hold_cancelled"),
    )
    .join_from(bookings, holds)
    .order_by(bookings.c.id)
)
_LIVE = live_holds(holds.c.booking_id, holds.c.user_name).subquery()
_LAPSED = PreparedStatement(
    sa.select(bookings.c.id).where(bookings.c.lease_ends_at <= sa.bindparam("now"))
)
_ADD_BOOKING, _ADD_HOLD = PreparedStatement(bookings.insert()), PreparedStatement(holds.insert())


class BookingRecords:
    """The stored bookings. Every list is in the order in which the bookings were made."""

    def __init__(self, session: Session, nodes: NodeRecords) -> None:
        self._session = session
        self._connection = session.connection
        self._nodes = nodes

    def get(self, booking_id: int) -> Booking | None:
        """Return the booking with this id, or None if there is none."""
        matches = self._load([bookings.c.id == booking_id]) if 0 < booking_id <= MAX_ID else []
        return matches[0] if matches else None

    def find(
        self,
        within: Span,
        *,
        user: str | None = None,
        cancelled: bool = False,
        after: int = 0,
        limit: int | None = None,
    ) -> list[Booking]:
        """Return the bookings that hold a GPU in the span.

        With `cancelled`, it also returns those that would have. `after` and `limit` select a page
        by id.
        """
        source = holds if cancelled else _LIVE
        ids = sa.select(source.c.booking_id).where(source.c.booking_id > after).correlate(None)
        if cancelled:
            ids = ids.where(holds.c.ends_at > within[0], holds.c.starts_at < within[1])
        if user is not None:
            ids = ids.where(source.c.user_name == user)
        if limit is not None:
            ids = ids.distinct().order_by(source.c.booking_id).limit(limit)
        return self._load([bookings.c.id.in_(ids)], parameters(self._session, within))

    def lapsed(self) -> list[Booking]:
        """Return the bookings whose lease has expired and that have not been released yet."""
        ids = _LAPSED.run(self._connection, {"now": tick(self._session.now)})
        return [booking for (number,) in ids if (booking := self.get(number))]

    def add(self, draft: Booking) -> Booking:
        """Store a new booking with its holds, and return it with its id."""
        values = {"user_name": draft.user, "created_at": draft.created_at} | _mutable_columns(draft)
        booking = replace(draft, id=_ADD_BOOKING.insert(self._connection, values))
        self._add_holds(booking)
        return booking

    def save(self, booking: Booking) -> Booking:
        """Store the booking's texts and periods, and return it with its new version."""
        booking = self._versioned(booking)
        live = holds.update().where(
            holds.c.booking_id == booking.id, holds.c.cancelled_at.is_(None)
        )
        for hold in booking.holds:
            update = live.where(holds.c.device_id == hold.gpu.id)
            self._connection.execute(update.values(self._period_of(hold)))
        return self._update(booking)

    def save_with_other_gpus(self, booking: Booking) -> Booking:
        """Store a booking and replace all of its holds. Return it with its new version."""
        booking = self._versioned(booking)
        self._connection.execute(holds.delete().where(holds.c.booking_id == booking.id))
        self._add_holds(booking)
        return self._update(booking)

    def has_booked(self, user: str) -> bool:
        """Return whether the user has ever had a booking."""
        query = sa.select(holds.c.id).where(holds.c.user_name == user).limit(1)
        return self._connection.scalar(query) is not None

    def _versioned(self, booking: Booking) -> Booking:
        """Give the booking the next version if it differs from the stored one."""
        (stored,) = self._load([bookings.c.id == booking.id])
        if _versioned_parts(stored) == _versioned_parts(booking):
            return replace(booking, version=stored.version, changed_at=stored.changed_at)
        return replace(booking, version=stored.version + 1, changed_at=self._session.now)

    def _update(self, booking: Booking) -> Booking:
        which = bookings.c.id == booking.id
        self._connection.execute(bookings.update().where(which).values(_mutable_columns(booking)))
        return booking

    def _add_holds(self, booking: Booking) -> None:
        shared = {"booking_id": booking.id, "user_name": booking.user}
        for hold in booking.holds:
            columns = {"device_id": hold.gpu.id, "node_id": hold.gpu.node_id} | self._period_of(
                hold
            )
            _ADD_HOLD.insert(self._connection, shared | columns)

    def _period_of(self, hold: Hold) -> dict[str, object]:
        return {
            "starts_at": tick(hold.start),
            "ends_at": tick(hold.end),
            "cancelled_at": self._session.now if hold.cancelled else None,
        }

    def _load(
        self, conditions: Iterable[sa.ColumnElement[bool]], values: Mapping[str, object] = {}
    ) -> list[Booking]:
        catalog = self._nodes.catalog()
        rows = self._connection.execute(_ROWS.where(*conditions), values).all()
        return [
            self._booking(list(group), catalog) for _, group in groupby(rows, lambda row: row.id)
        ]

    def _booking(self, rows: list[Row], catalog: Catalog) -> Booking:
        first = rows[0]
        return Booking(
            id=first.id,
            user=first.user_name,
            title=first.title,
            description=first.description,
            holds=in_order(_hold_from(row, catalog) for row in rows),
            as_of=self._session.now,
            created_at=first.created_at,
            cancelled_at=first.cancelled_at,
            lease_end=first.lease_ends_at,
            version=first.version,
            changed_at=first.changed_at,
        )


def _hold_from(row: Row, catalog: Catalog) -> Hold:
    return Hold(
        gpu=catalog.gpu_on(row.device_id, row.node_id),
        start=moment(row.starts_at),
        end=moment(row.ends_at),
        cancelled=row.hold_cancelled,
    )


def _mutable_columns(booking: Booking) -> dict[str, object]:
    return {
        "title": booking.title,
        "description": booking.description,
        "cancelled_at": booking.cancelled_at,
        "lease_ends_at": booking.lease_end,
        "version": booking.version,
        "changed_at": booking.changed_at,
    }


def _versioned_parts(booking: Booking) -> object:
    """Return the parts that a user can change. Renewing a lease makes no new version."""
    periods = {(hold.gpu.id, hold.start, hold.end, hold.cancelled) for hold in booking.holds}
    return booking.title, booking.description, booking.cancelled_at, periods


_MAX_ENDED_RUNS = 20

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
    """The stored runs of each booking."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection

    def get(self, booking_id: int, run_id: str) -> BookedRun | None:
        """Return the booking's run with this id, or None if there is none."""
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
        """Return how many of the booking's runs are not known to have ended."""
        query = sa.select(sa.func.count()).select_from(runs)
        return self._connection.scalar(query.filter_by(booking_id=booking_id, ended=False)) or 0

    def save(self, booking_id: int, run: BookedRun) -> None:
        """Add or replace the run. Of a booking's ended runs, only the newest are kept."""
        key = {"booking_id": booking_id, "run": run.id}
        values = {"ended": run.ended, "packed": pack(run)}
        if not self._connection.execute(runs.update().filter_by(**key).values(values)).rowcount:
            self._connection.execute(runs.insert().values(key | values))
            ended = sa.select(runs.c.id).filter_by(booking_id=booking_id, ended=True)
            old = ended.order_by(runs.c.id.desc()).offset(_MAX_ENDED_RUNS)
            self._connection.execute(runs.delete().where(runs.c.id.in_(old)))
