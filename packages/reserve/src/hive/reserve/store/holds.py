"""Who holds which GPU in a span of time. No query here reads history, or makes a `Booking`."""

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
    """Those that overlap the span. A short one ends soon after it, which bounds the index scan."""
    overlapping = sa.select(*columns).where(_OVERLAPS, _NOT_IGNORED)
    return sa.union_all(
        overlapping.where(
            sa.text(LIVE_AND_SHORT), holds.c.ends_at < _END + sa.literal_column(str(SHORT))
        ),
        overlapping.where(sa.text(LIVE_AND_LONG)),
    )


def parameters(session: Session, within: Span, ignoring: int = 0) -> dict[str, object]:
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
    """`ignoring` is a booking that is being changed, of which only what is over still counts."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def taken(self, within: Span, *, ignoring: int = 0) -> list[str]:
        ((joined,),) = self._rows(_TAKEN, within, ignoring)
        return joined.split(",") if joined else []

    def edges(self, within: Span, *, ignoring: int = 0) -> dict[str, Edges]:
        """The holds of each GPU."""
        starting = self._rows(_EDGES_OF_STARTING, within, ignoring)
        # GPUs that were booked together have the same text.
        parsed = {joined: _edges_from(joined) for joined in {joined for _, joined in starting}}
        found = {device: parsed[joined] for device, joined in starting}
        for device, start, end in self._rows(_SPANS, (within[0], within[0] + 1), ignoring):
            found[device] = [start, end, *found[device]]
        return found

    def first_holders(self, within: Span, *, ignoring: int = 0) -> dict[str, list[Holder]]:
        """For each GPU, a list of one."""
        rows = sorted(self._holder_rows(within, ignoring), key=lambda row: -row[3])
        return {
            device: [Holder(booking=booking, user=user, start=moment(start), end=moment(end))]
            for device, booking, user, start, end in {row[0]: row for row in rows}.values()
        }

    def holders(self, within: Span) -> set[str]:
        return {user for (user,) in self._rows(_USERS, within, 0)}

    def bars(self, within: Span, gpu_ids: Collection[str] | None) -> Sequence[Any]:
        """A booking, user, start, end, joined GPUs, title, end of lease and version, per period."""
        live = live_holds(*_BAR, holds.c.device_id).subquery()
        bar = [live.c[column.name] for column in _BAR]
        own = sa.true() if gpu_ids is None else live.c.device_id.in_(gpu_ids)
        grouped = (
            sa.select(*bar, CommaJoin(live.c.device_id).label("gpus")).where(own).group_by(*bar)
        )
        found = grouped.subquery()
        lease_end = sa.type_coerce(bookings.c.lease_ends_at, sa.BigInteger)
        query = sa.select(found, bookings.c.title, lease_end, bookings.c.version).join_from(
            found, bookings, found.c.booking_id == bookings.c.id
        )
        return self._session.connection.execute(query, parameters(self._session, within)).all()

    def booking_on(self, gpu_id: str, within: Span) -> int | None:
        rows = self._rows(_LAST_BEFORE_END, within, 0, gpu=gpu_id)
        return next((booking for booking, end in rows if end > within[0]), None)

    def uses(self, user: str, within: Span, *, ignoring: int = 0) -> Iterable[Use]:
        return self._rows(_OWN_USES, within, ignoring, user=user)

    def uses_by_user(self, within: Span, *, ignoring: int = 0) -> dict[str, list[Use]]:
        uses = defaultdict(list)
        for user, start, end, made_at in self._rows(_ALL_USES, within, ignoring):
            uses[user].append((start, end, made_at))
        return uses

    def without(self, lapsed: Sequence[Booking]) -> "HoldRecords":
        """Return a view for planning from now on, in which these leases have been ended."""
        return _WithoutLapsed(self._session, lapsed) if lapsed else self

    def _holder_rows(self, within: Span, ignoring: int) -> Sequence[Any]:
        return self._rows(_HOLDERS, within, ignoring)

    def _rows(
        self, query: PreparedStatement, within: Span, ignoring: int, **others: str
    ) -> Sequence[Any]:
        values = parameters(self._session, within, ignoring) | others
        return query.run(self._session.connection, values)


class _WithoutLapsed(HoldRecords):
    """Only a writer ends a lapsed booking, so a reader filters its holds out of each answer."""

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
            own, made_at = uses.get(booking.user, []), tick(booking.created_at)
            for stored, ended in zip(booking.holds, with_lapse_applied(booking).holds, strict=True):
                use = tick(stored.start), tick(stored.end), made_at
                if not stored.cancelled and use in own:
                    own.remove(use)
                    own += [] if ended.cancelled else [(use[0], tick(ended.end), made_at)]
        return uses

    def _holder_rows(self, within: Span, ignoring: int) -> Sequence[Any]:
        return [row for row in super()._holder_rows(within, ignoring) if row[1] not in self._lapsed]


def _edges_from(joined: str | None) -> Edges:
    """One GPU's holds never overlap, so sorting puts each end after its own start."""
    return sorted(json.loads(f"[{joined or ''}]"))
