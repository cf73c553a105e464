"""Fast queries for who holds which GPU in a span of time.

No query here scans past holds or builds a `Booking`.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from hive.reserve.domain.availability import Holder
from hive.reserve.domain.bookings import Booking, with_lapse_applied
from hive.reserve.domain.quotas import Use
from hive.reserve.domain.spans import Edges, Span, moment, tick
from hive.reserve.store.session import CommaJoin, PreparedStatement, Session
from hive.reserve.store.tables.bookings import (
    LIVE,
    LIVE_AND_LONG,
    LIVE_AND_SHORT,
    SHORT,
    bookings,
    devices,
    holds,
)

_START, _END, _NOW = (sa.bindparam(name, type_=sa.BigInteger) for name in ("start", "end", "now"))
_OVERLAPS = sa.and_(holds.c.ends_at > _START, holds.c.starts_at < _END)
_NOT_IGNORED = sa.or_(holds.c.booking_id != sa.bindparam("ignoring"), holds.c.ends_at <= _NOW)


def live_holds(*columns: sa.ColumnElement[Any]) -> "sa.CompoundSelect[*tuple[Any, ...]]":
    """Return a query for these columns of the uncancelled holds that overlap a span.

    A short hold must end soon after the span does, which bounds the index scan.
    """
    overlapping = sa.select(*columns).where(_OVERLAPS, _NOT_IGNORED)
    return sa.union_all(
        overlapping.where(
            sa.text(LIVE_AND_SHORT), holds.c.ends_at < _END + sa.literal_column(str(SHORT))
        ),
        overlapping.where(sa.text(LIVE_AND_LONG)),
    )


def parameters(session: Session, within: Span, ignoring: int = 0) -> dict[str, object]:
    """Return the values to bind to a query that was built with `live_holds`."""
    return {"start": within[0], "end": within[1], "now": tick(session.now), "ignoring": ignoring}


_PERIOD = holds.c.starts_at, holds.c.ends_at
# A row costs a microsecond or two to fetch, so these two return their many values as joined text.
_TAKEN = PreparedStatement(
    sa.select(CommaJoin(live_holds(holds.c.device_id).subquery().c.device_id))
)
_EDGES_OF_STARTING = PreparedStatement(
    sa.select(
        devices.c.id,
        sa.select(CommaJoin(holds.c.starts_at).concat(",").concat(CommaJoin(holds.c.ends_at)))
        .where(holds.c.device_id == devices.c.id, sa.text(LIVE), _NOT_IGNORED)
        .where(holds.c.starts_at > _START, holds.c.starts_at < _END)
        .scalar_subquery(),
    )
)
_SPANS = PreparedStatement(live_holds(holds.c.device_id, *_PERIOD))
_HOLDERS = PreparedStatement(
    live_holds(holds.c.device_id, holds.c.booking_id, holds.c.user_name, *_PERIOD)
)
_MADE_AT = (
    sa.select(sa.type_coerce(bookings.c.created_at, sa.BigInteger))
    .where(bookings.c.id == holds.c.booking_id)
    .scalar_subquery()
)
_ALL_USES = PreparedStatement(live_holds(holds.c.user_name, *_PERIOD, _MADE_AT))
_OWN_USES = PreparedStatement(
    sa.select(*_PERIOD, _MADE_AT).where(
        holds.c.user_name == sa.bindparam("user"),
        holds.c.cancelled_at.is_(None),
        _OVERLAPS,
        _NOT_IGNORED,
    )
)
_USERS = PreparedStatement(live_holds(holds.c.user_name))
# A GPU's holds never overlap, so only the last that starts before a span's end can reach into it.
_LAST_BEFORE_END = PreparedStatement(
    sa.select(holds.c.booking_id, holds.c.ends_at)
    .where(holds.c.device_id == sa.bindparam("gpu"), holds.c.starts_at < _END, sa.text(LIVE))
    .order_by(holds.c.starts_at.desc())
    .limit(1)
)
_BAR = holds.c.booking_id, holds.c.user_name, *_PERIOD


class HoldRecords:
    """Queries over the holds of all bookings.

    The argument `ignoring` is the id of a booking that is being changed. Only its holds that have
    ended still count.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    def taken(self, within: Span, *, ignoring: int = 0) -> list[str]:
        """Return the ids of the GPUs that are held at some time in the span, with repeats."""
        ((joined,),) = self._rows(_TAKEN, within, ignoring)
        return joined.split(",") if joined else []

    def edges(self, within: Span, *, ignoring: int = 0) -> dict[str, Edges]:
        """Return the starts and ends of each GPU's holds that overlap the span, by GPU id."""
        starting = self._rows(_EDGES_OF_STARTING, within, ignoring)
        # GPUs that were booked together have the same text.
        parsed = {joined: _edges_from(joined) for joined in {joined for _, joined in starting}}
        by_gpu = {device: parsed[joined] for device, joined in starting}
        for device, start, end in self._rows(_SPANS, (within[0], within[0] + 1), ignoring):
            by_gpu[device] = [start, end, *by_gpu[device]]
        return by_gpu

    def first_holders(self, within: Span, *, ignoring: int = 0) -> dict[str, list[Holder]]:
        """Return each GPU's first holder in the span, as a list of one, by GPU id."""
        rows = sorted(self._holder_rows(within, ignoring), key=lambda row: -row[3])
        return {
            device: [Holder(booking=booking, user=user, start=moment(start), end=moment(end))]
            for device, booking, user, start, end in {row[0]: row for row in rows}.values()
        }

    def holders(self, within: Span) -> set[str]:
        """Return the names of the users who hold a GPU in the span."""
        return {user for (user,) in self._rows(_USERS, within, 0)}

    def bars(self, within: Span, gpu_ids: Collection[str] | None) -> Sequence[Any]:
        """Return a timeline row for each distinct period of each booking in the span.

        A row has the booking's id, user, start, end, comma-separated GPU ids, title, end of lease
        and version.
        """
        live = live_holds(*_BAR, holds.c.device_id).subquery()
        bar = [live.c[column.name] for column in _BAR]
        on_gpus = sa.true() if gpu_ids is None else live.c.device_id.in_(gpu_ids)
        grouped = (
            sa.select(*bar, CommaJoin(live.c.device_id).label("gpus")).where(on_gpus).group_by(*bar)
        )
        periods = grouped.subquery()
        lease_end = sa.type_coerce(bookings.c.lease_ends_at, sa.BigInteger)
        query = sa.select(periods, bookings.c.title, lease_end, bookings.c.version).join_from(
            periods, bookings, periods.c.booking_id == bookings.c.id
        )
        return self._session.connection.execute(query, parameters(self._session, within)).all()

    def booking_on(self, gpu_id: str, within: Span) -> int | None:
        """Return the id of the last booking that holds this GPU in the span, if there is one."""
        rows = self._rows(_LAST_BEFORE_END, within, 0, gpu=gpu_id)
        return next((booking for booking, end in rows if end > within[0]), None)

    def uses(self, user: str, within: Span, *, ignoring: int = 0) -> Iterable[Use]:
        """Return a user's holds in the span, in the form that quotas count."""
        return self._rows(_OWN_USES, within, ignoring, user=user)

    def uses_by_user(self, within: Span, *, ignoring: int = 0) -> dict[str, list[Use]]:
        """Return every user's holds in the span, in the form that quotas count."""
        uses = defaultdict(list)
        for user, start, end, made_at in self._rows(_ALL_USES, within, ignoring):
            uses[user].append((start, end, made_at))
        return uses

    def without(self, lapsed: Sequence[Booking]) -> "HoldRecords":
        """Return a view for planning from now on, in which these lapsed bookings have ended."""
        return _WithoutLapsed(self._session, lapsed) if lapsed else self

    def _holder_rows(self, within: Span, ignoring: int) -> Sequence[Any]:
        return self._rows(_HOLDERS, within, ignoring)

    def _rows(
        self, query: PreparedStatement, within: Span, ignoring: int, **others: str
    ) -> Sequence[Any]:
        values = parameters(self._session, within, ignoring) | others
        return query.run(self._session.connection, values)


class _WithoutLapsed(HoldRecords):
    """A view without the holds of lapsed bookings, for readers, which may not release them."""

    def __init__(self, session: Session, lapsed: Sequence[Booking]) -> None:
        super().__init__(session)
        self._lapsed = {booking.id: booking for booking in lapsed}

    def taken(self, within: Span, *, ignoring: int = 0) -> list[str]:
        return [row[0] for row in self._holder_rows(within, ignoring)]

    def edges(self, within: Span, *, ignoring: int = 0) -> dict[str, Edges]:
        edges: dict[str, Edges] = defaultdict(list)
        for device, _, _, start, end in sorted(
            self._holder_rows(within, ignoring), key=lambda row: row[3]
        ):
            edges[device] += start, end
        return dict(edges)

    def uses(self, user: str, within: Span, *, ignoring: int = 0) -> Iterable[Use]:
        return self.uses_by_user(within, ignoring=ignoring).get(user, [])

    def uses_by_user(self, within: Span, *, ignoring: int = 0) -> dict[str, list[Use]]:
        uses = super().uses_by_user(within, ignoring=ignoring)
        for booking in self._lapsed.values():
            user_uses, made_at = uses.get(booking.user, []), tick(booking.created_at)
            for stored, ended in zip(booking.holds, with_lapse_applied(booking).holds, strict=True):
                use = tick(stored.start), tick(stored.end), made_at
                if not stored.cancelled and use in user_uses:
                    user_uses.remove(use)
                    user_uses += [] if ended.cancelled else [(use[0], tick(ended.end), made_at)]
        return uses

    def _holder_rows(self, within: Span, ignoring: int) -> Sequence[Any]:
        return [row for row in super()._holder_rows(within, ignoring) if row[1] not in self._lapsed]


def _edges_from(joined: str | None) -> Edges:
    """Parse one GPU's edges. Its holds never overlap, so sorting pairs each start with its end."""
    return sorted(json.loads(f"[{joined or ''}]"))
