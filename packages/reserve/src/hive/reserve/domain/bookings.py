"""Bookings, and the ways in which they end. Every period includes its start and not its end."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from hive.reserve.domain.nodes import Gpu

LEASE = timedelta(minutes=3)
"""How long a leased booking outlives the last word from the command that holds it."""

State = Literal["upcoming", "active", "ended", "cancelled"]


@dataclass(frozen=True, kw_only=True)
class Hold:
    """One GPU of a booking, and its period."""

    gpu: Gpu
    start: datetime
    end: datetime
    cancelled: bool = False
    """Whether it was given back before it began, and so never held its GPU."""

    def outlasts(self, moment: datetime) -> bool:
        return not self.cancelled and self.end > moment


@dataclass(frozen=True, kw_only=True)
class Booking:
    """GPUs held by a user for a time, as the calendar had them at the moment `as_of`."""

    id: int
    user: str
    title: str | None
    holds: tuple[Hold, ...]
    as_of: datetime
    created_at: datetime
    description: str | None = None
    cancelled_at: datetime | None = None
    lease_end: datetime | None = None
    """For a booking that lives only as long as a command does: when it ends unless renewed."""
    version: int = 1
    """It rises with each change to the booking's GPUs, times or texts."""
    changed_at: datetime | None = None
    """When the version last rose."""

    @property
    def start(self) -> datetime:
        return min(hold.start for hold in self._effective_holds)

    @property
    def end(self) -> datetime:
        return max(hold.end for hold in self._effective_holds)

    @property
    def state(self) -> State:
        if self.cancelled_at or all(hold.cancelled for hold in self.holds):
            return "cancelled"
        if self.as_of < self.start:
            return "upcoming"
        return "active" if self.as_of < self.end else "ended"

    @property
    def _effective_holds(self) -> tuple[Hold, ...]:
        return tuple(hold for hold in self.holds if not hold.cancelled) or self.holds


def in_order(holds: Iterable[Hold]) -> tuple[Hold, ...]:
    return tuple(sorted(holds, key=lambda hold: (hold.gpu.node, hold.gpu.position)))


def remaining(booking: Booking) -> list[Hold]:
    """The holds that are in force or still to come."""
    return [hold for hold in booking.holds if hold.outlasts(booking.as_of)]


def ending_early(booking: Booking) -> list[Hold]:
    """Return the remaining holds that end before the booking does, as maintenance can make them."""
    end = booking.end
    return [hold for hold in remaining(booking) if hold.end < end]


def holds_the_same(one: Booking, other: Booking) -> bool:
    """Whether they have the same GPUs for the same times, however those are named now."""
    first, second = ({(h.gpu.id, h.start, h.end) for h in remaining(b)} for b in (one, other))
    return first == second


def holds_by_node(booking: Booking) -> dict[str, list[Hold]]:
    """The remaining holds, by their node's id."""
    nodes: dict[str, list[Hold]] = {}
    for hold in remaining(booking):
        nodes.setdefault(hold.gpu.node_id, []).append(hold)
    return nodes


def released(booking: Booking, at: datetime) -> Booking:
    """The booking with every GPU given back at this moment. What was used stays on record."""
    return replace(booking, holds=tuple(_cut(hold, at) for hold in booking.holds), lease_end=None)


def cancelled(booking: Booking) -> Booking:
    return replace(released(booking, booking.as_of), cancelled_at=booking.as_of)


def without(booking: Booking, gpu_ids: Collection[str]) -> Booking:
    """The booking with these GPUs given back."""
    holds = (_cut(h, booking.as_of) if h.gpu.id in gpu_ids else h for h in booking.holds)
    return replace(booking, holds=tuple(holds))


def moved(booking: Booking, start: datetime, end: datetime) -> Booking:
    """The booking with a new period for the GPUs that it still has."""
    now = booking.as_of
    holds = (replace(h, start=start, end=end) if h.outlasts(now) else h for h in booking.holds)
    return replace(booking, holds=tuple(holds))


def with_end(booking: Booking, end: datetime) -> Booking:
    """Return the booking with another end. A GPU that was to end early gets no more time."""
    now, old_end = booking.as_of, booking.end
    holds = (
        replace(hold, end=end if hold.end == old_end else min(hold.end, end))
        if hold.outlasts(now)
        else hold
        for hold in booking.holds
    )
    return replace(booking, holds=tuple(holds))


def needs_renewal(booking: Booking, now: datetime) -> bool:
    """Whether half of its lease is used up."""
    return booking.lease_end is not None and booking.lease_end - now < LEASE / 2


def renewed(booking: Booking) -> Booking:
    return replace(booking, lease_end=booking.as_of + LEASE) if booking.lease_end else booking


def with_lapse_applied(booking: Booking) -> Booking:
    """The booking, released at the end of its lease if that has passed."""
    if booking.lease_end and booking.lease_end <= booking.as_of:
        return released(booking, booking.lease_end)
    return booking


def _cut(hold: Hold, at: datetime) -> Hold:
    if not hold.outlasts(at):
        return hold
    return replace(hold, end=at) if hold.start < at else replace(hold, cancelled=True)
