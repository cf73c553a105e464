"""Bookings to and from their rows."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby

import sqlalchemy as sa

from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.store.registry import GPU_COLUMNS, Row, gpu_from
from hive.reserve.store.schema import bookings, devices, holds, nodes

_LARGEST_ID = 2**31 - 1

_ROWS = (
    sa.select(
        *(
            bookings.c.user_name,
            bookings.c.title,
            bookings.c.cancelled_at,
            bookings.c.lease_ends_at,
        ),
        *(holds.c.booking_id, holds.c.starts_at, holds.c.ends_at),
        holds.c.cancelled_at.label("hold_cancelled_at"),
        *GPU_COLUMNS,
    )
    .select_from(bookings.join(holds).join(devices).join(nodes, nodes.c.id == holds.c.node_id))
    .order_by(bookings.c.id, nodes.c.name, devices.c.gpu_index, devices.c.mig_index)
)


class BookingRecords:
    """Every list is in the order in which the bookings were made."""

    def __init__(self, connection: sa.Connection, now: datetime) -> None:
        self._connection = connection
        self._now = now

    def get(self, booking_id: int) -> Booking | None:
        found = self._load(bookings.c.id == booking_id) if 0 < booking_id <= _LARGEST_ID else []
        return found[0] if found else None

    def find(self, *, user: str | None = None, past: bool = False) -> list[Booking]:
        """Those with a hold that is not over yet, or with `past` all there ever were."""
        live = sa.select(holds.c.booking_id).where(
            holds.c.ends_at > self._now, holds.c.cancelled_at.is_(None)
        )
        return self._load(
            sa.true() if past else bookings.c.id.in_(live.correlate(None)),
            sa.true() if user is None else bookings.c.user_name == user,
        )

    def lapsed(self) -> list[Booking]:
        """Those whose lease has run out."""
        lapsed = sa.select(bookings.c.id).where(bookings.c.lease_ends_at <= self._now)
        return self._load(bookings.c.id.in_(lapsed.correlate(None)))

    def add(
        self, *, user: str, title: str | None, held: Sequence[Hold], lease_end: datetime | None
    ) -> Booking:
        insert = bookings.insert().values(
            user_name=user, title=title, created_at=self._now, lease_ends_at=lease_end
        )
        booking_id = self._connection.execute(insert).lastrowid
        rows = [
            {"booking_id": booking_id, "device_id": hold.gpu.id, "node_id": hold.gpu.node_id}
            | _period_of(hold)
            for hold in held
        ]
        self._connection.execute(holds.insert(), rows)
        return self._load(bookings.c.id == booking_id)[0]

    def save(self, booking: Booking) -> None:
        update = bookings.update().where(bookings.c.id == booking.id)
        self._connection.execute(
            update.values(cancelled_at=booking.cancelled_at, lease_ends_at=booking.lease_end)
        )
        live = holds.update().where(
            holds.c.booking_id == booking.id, holds.c.cancelled_at.is_(None)
        )
        for hold in booking.holds:
            values = {"cancelled_at": self._now} if hold.cancelled else _period_of(hold)
            self._connection.execute(live.where(holds.c.device_id == hold.gpu.id).values(values))

    def _load(self, *conditions: sa.ColumnElement[bool]) -> list[Booking]:
        rows = self._connection.execute(_ROWS.where(*conditions))
        return [self._booking(list(own)) for _, own in groupby(rows, lambda row: row.booking_id)]

    def _booking(self, rows: list[Row]) -> Booking:
        first = rows[0]
        return Booking(
            id=first.booking_id,
            user=first.user_name,
            title=first.title,
            holds=tuple(map(_hold_from, rows)),
            as_of=self._now,
            cancelled_at=first.cancelled_at,
            lease_end=first.lease_ends_at,
        )


def _hold_from(row: Row) -> Hold:
    cancelled = row.hold_cancelled_at is not None
    return Hold(gpu=gpu_from(row), start=row.starts_at, end=row.ends_at, cancelled=cancelled)


def _period_of(hold: Hold) -> dict[str, datetime]:
    return {"starts_at": hold.start, "ends_at": hold.end}
