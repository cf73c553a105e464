"""Times in which GPUs cannot be had for a reason other than a booking.

Taking from a booking only the times at which its GPUs are closed to it.

A booking has each GPU once, and the GPUs that it has left start together. So time that it keeps
after a closure usually becomes a booking of its own.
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
    gpus: frozenset[str]
    spans: list[Span]
    cause: Maintenance | datetime | tuple[Grant, ...]
    """Maintenance, the time at which their node expires, or the grants that fall short."""


def blackouts(
    pool: Pool,
    within: Span,
    *,
    catalog: Catalog,
    grants: tuple[Grant, ...] | None,
    maintenance: Iterable[Maintenance],
) -> Iterator[Blackout]:
    """Those that touch `within`."""
    for own, gpus in pool.by_grants(grants).items() if grants is not None else ():
        if spans := not_granted(own, within):
            yield Blackout(gpus, spans, own)
    for node, expiry in pool.expiries:
        if overlap(after := span(expiry, None), within):
            yield Blackout(node.offered, [after], expiry)
    for block in maintenance:
        if overlap(during := span(block.start, block.end), within):
            yield Blackout(catalog.touched_by(block.hardware), [during], block)


SHORTEST_REST = timedelta(minutes=1)
"""Less time than this after a closure is not kept."""

Closed = Callable[[Hold], Iterable[Span]]
"""Gives the times at which a hold's GPU is closed."""


@dataclass(frozen=True, kw_only=True)
class Cut:
    """What maintenance or a change of grants takes from one booking."""

    booking: int
    lost: tuple[Hold, ...]
    """Each GPU and period that is taken."""
    continued_as: tuple[int, ...] = ()
    """The new bookings that have its time after a gap. There are none until the cut is made."""


@dataclass(frozen=True, kw_only=True)
class Split:
    """A booking in three parts."""

    kept: Booking
    later: tuple[tuple[Hold, ...], ...]
    """The holds of each booking that has to be made for the rest, earliest first."""
    lost: tuple[Hold, ...]


def split(booking: Booking, closed: Closed, *, resumes: bool = True) -> Split:
    """Take the closed times out of a booking. Unless it `resumes`, a GPU is lost from then on."""
    begins = tick(max(booking.start, booking.as_of))
    by_start: defaultdict[int, list[Hold]] = defaultdict(list)
    lost: list[Hold] = []
    for hold in remaining(booking):
        ahead = begins, tick(hold.end)
        parts = [
            (start, end)
            for start, end in gaps(closed(hold), ahead)
            if start == begins or (resumes and end - start >= ticks(SHORTEST_REST))
        ]
        for part in _holds_for(hold, parts):
            by_start[tick(part.start)].append(part)
        lost += _holds_for(hold, gaps(parts, ahead))
    if not by_start:
        return Split(kept=cancelled(booking), later=(), lost=tuple(lost))
    # Only a booking that has not started can begin later.
    own = by_start.pop(min(by_start) if booking.state == "upcoming" else begins, [])
    later = tuple(tuple(holds) for _, holds in sorted(by_start.items()))
    return Split(kept=_with_only(booking, own), later=later, lost=tuple(lost))


def closed_together(booking: Booking, closed: Closed) -> Closed:
    """Close all of the booking's GPUs whenever one is, for a program that needs every one."""
    spans = [
        part
        for hold in remaining(booking)
        for part in clipped(closed(hold), span(hold.start, hold.end))
    ]
    return lambda _: spans


def _holds_for(hold: Hold, spans: Iterable[Span]) -> Iterator[Hold]:
    return (replace(hold, start=moment(start), end=moment(end)) for start, end in spans)


def _with_only(booking: Booking, parts: Iterable[Hold]) -> Booking:
    """Return the booking with no future but these parts. What is past stays on record."""
    kept = {part.gpu.id: part for part in parts}
    left = without(booking, {hold.gpu.id for hold in remaining(booking)} - kept.keys())

    def narrowed(hold: Hold) -> Hold:
        part = kept.get(hold.gpu.id, hold)
        return part if booking.state == "upcoming" else replace(hold, end=part.end)

    return replace(left, holds=tuple(map(narrowed, left.holds)))
