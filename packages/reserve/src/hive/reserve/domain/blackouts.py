"""Blackouts, in which GPUs cannot be booked, and how they are cut out of existing bookings.

A blackout comes from maintenance, a node's expiry or the lack of a grant.

A booking holds each GPU once, and its remaining GPUs start together. The time that it keeps after a
blackout therefore usually becomes a separate booking.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from hive.reserve.domain.bookings import Booking, Hold, cancelled, remaining, without
from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.placement import Pool
from hive.reserve.domain.policy import not_granted
from hive.reserve.domain.rules import Grant, Maintenance
from hive.reserve.domain.spans import Span, clipped, gaps, moment, overlap, span, tick, ticks


@dataclass(frozen=True)
class Blackout:
    """Periods in which some GPUs are unavailable for a reason other than a booking."""

    gpus: frozenset[str]
    spans: list[Span]
    cause: Maintenance | datetime | tuple[Grant, ...]
    """The maintenance, the time at which the node expires, or the grants that do not cover it."""


def blackouts(
    pool: Pool,
    within: Span,
    *,
    catalog: Catalog,
    grants: tuple[Grant, ...] | None,
    maintenance: Iterable[Maintenance],
) -> Iterator[Blackout]:
    """Yield the blackouts of a pool's GPUs that overlap `within`."""
    for covering, gpus in pool.by_grants(grants).items() if grants is not None else ():
        if spans := not_granted(covering, within):
            yield Blackout(gpus, spans, covering)
    for node, expiry in pool.expiries:
        if overlap(after := span(expiry, None), within):
            yield Blackout(node.offered, [after], expiry)
    for block in maintenance:
        if overlap(during := span(block.start, block.end), within):
            yield Blackout(catalog.touched_by(block.hardware), [during], block)


MIN_REMAINDER = timedelta(minutes=1)
"""A booking keeps its time after a blackout only if at least this much is left."""

BlackoutLookup = Callable[[Hold], Iterable[Span]]
"""A function that returns the blackout periods of a hold's GPU."""


@dataclass(frozen=True, kw_only=True)
class Cut:
    """What maintenance or a change of grants takes from one booking."""

    booking: int
    lost: tuple[Hold, ...]
    """The GPUs and periods that the booking loses."""
    continued_as: tuple[int, ...] = ()
    """The new bookings that hold its time after a gap. It is empty until the cut is made."""


@dataclass(frozen=True, kw_only=True)
class Split:
    """A booking divided into what it keeps, what continues in new bookings, and what is lost."""

    kept: Booking
    later: tuple[tuple[Hold, ...], ...]
    """The holds of each new booking that is needed, earliest first."""
    lost: tuple[Hold, ...]


def split(booking: Booking, closed: BlackoutLookup, *, resumes: bool = True) -> Split:
    """Cut the blackout periods out of a booking.

    If `resumes` is false, a GPU is lost for good from its first blackout on.
    """
    begins = tick(max(booking.start, booking.as_of))
    by_start: defaultdict[int, list[Hold]] = defaultdict(list)
    lost: list[Hold] = []
    for hold in remaining(booking):
        ahead = begins, tick(hold.end)
        parts = [
            (start, end)
            for start, end in gaps(closed(hold), ahead)
            if start == begins or (resumes and end - start >= ticks(MIN_REMAINDER))
        ]
        for part in _holds_for(hold, parts):
            by_start[tick(part.start)].append(part)
        lost += _holds_for(hold, gaps(parts, ahead))
    if not by_start:
        return Split(kept=cancelled(booking), later=(), lost=tuple(lost))
    # Only a booking that has not started can begin later.
    first_holds = by_start.pop(min(by_start) if booking.state == "upcoming" else begins, [])
    later = tuple(tuple(holds) for _, holds in sorted(by_start.items()))
    return Split(kept=_with_only(booking, first_holds), later=later, lost=tuple(lost))


def all_or_nothing(booking: Booking, closed: BlackoutLookup) -> BlackoutLookup:
    """Return blackouts that take all of a booking's GPUs whenever one of them is unavailable.

    This is for a program that needs all of its GPUs.
    """
    spans = [
        part
        for hold in remaining(booking)
        for part in clipped(closed(hold), span(hold.start, hold.end))
    ]
    return lambda _: spans


def _holds_for(hold: Hold, spans: Iterable[Span]) -> Iterator[Hold]:
    return (replace(hold, start=moment(start), end=moment(end)) for start, end in spans)


def _with_only(booking: Booking, parts: Iterable[Hold]) -> Booking:
    """Return the booking with only these holds left to come. Its past is unchanged."""
    kept = {part.gpu.id: part for part in parts}
    left = without(booking, {hold.gpu.id for hold in remaining(booking)} - kept.keys())

    def narrowed(hold: Hold) -> Hold:
        part = kept.get(hold.gpu.id, hold)
        return part if booking.state == "upcoming" else replace(hold, end=part.end)

    return replace(left, holds=tuple(map(narrowed, left.holds)))
