"""Bookings, and the functions that change or end them.

Every period includes its start and excludes its end.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from hive.reserve.domain.nodes import Gpu

LEASE = timedelta(minutes=3)
"""How long a leased booking lasts after the command that holds it last renewed it."""

State = Literal["upcoming", "active", "ended", "cancelled"]


@dataclass(frozen=True, kw_only=True)
class Hold:
    """One GPU of a booking, and the period for which it is held.

    Attributes:
        gpu: The GPU or MIG slice.
        start: When the hold begins.
        end: When the hold ends. This moment is not part of it.
        cancelled: Whether the hold was cancelled before it began, and so never held its GPU.
    """

    gpu: Gpu
    start: datetime
    end: datetime
    cancelled: bool = False
    """Whether the hold was cancelled before it began, and so never held its GPU."""

    def outlasts(self, moment: datetime) -> bool:
        """Return whether the hold is active or still to come at a given time.

        Args:
            moment: The time to compare the hold's end with.

        Returns:
            True if the hold is not cancelled and ends after that time.
        """
        return not self.cancelled and self.end > moment


@dataclass(frozen=True, kw_only=True)
class Booking:
    """GPUs that a user holds for a time, as the calendar had them at `as_of`.

    Attributes:
        id: The booking's number.
        user: The user who holds it.
        title: A short text that says what it is for.
        holds: One hold for each GPU, including those that have ended or were cancelled.
        as_of: When this copy was read from the calendar. `state` refers to that time.
        created_at: When the booking was made.
        description: A longer text about it.
        cancelled_at: When it was cancelled, if it was.
        lease_end: When a booking that lasts only as long as a command ends, unless it is renewed.
        version: A number that rises with each change to the booking's GPUs, times or texts.
        changed_at: When the version last rose.
    """

    id: int
    user: str
    title: str | None
    holds: tuple[Hold, ...]
    as_of: datetime
    created_at: datetime
    description: str | None = None
    cancelled_at: datetime | None = None
    lease_end: datetime | None = None
    """When a booking that lasts only as long as a command ends, unless it is renewed."""
    version: int = 1
    """A number that rises with each change to the booking's GPUs, times or texts."""
    changed_at: datetime | None = None
    """When the version last rose."""

    @property
    def start(self) -> datetime:
        """The time at which its first hold begins."""
        return min(hold.start for hold in self._effective_holds)

    @property
    def end(self) -> datetime:
        """The time at which its last hold ends."""
        return max(hold.end for hold in self._effective_holds)

    @property
    def state(self) -> State:
        """The booking's state at `as_of`: `upcoming`, `active`, `ended` or `cancelled`."""
        if self.cancelled_at or all(hold.cancelled for hold in self.holds):
            return "cancelled"
        if self.as_of < self.start:
            return "upcoming"
        return "active" if self.as_of < self.end else "ended"

    @property
    def _effective_holds(self) -> tuple[Hold, ...]:
        return tuple(hold for hold in self.holds if not hold.cancelled) or self.holds


def in_order(holds: Iterable[Hold]) -> tuple[Hold, ...]:
    """Return the holds sorted by node and GPU number."""
    return tuple(sorted(holds, key=lambda hold: (hold.gpu.node, hold.gpu.position)))


def remaining(booking: Booking) -> list[Hold]:
    """Return the booking's holds that are active or still to come."""
    return [hold for hold in booking.holds if hold.outlasts(booking.as_of)]


def ending_early(booking: Booking) -> list[Hold]:
    """Return the remaining holds that end before the booking does, such as for maintenance."""
    end = booking.end
    return [hold for hold in remaining(booking) if hold.end < end]


def has_same_holds(booking: Booking, other: Booking) -> bool:
    """Return whether two bookings have the same GPUs and times left, comparing GPUs by id."""
    first, second = ({(h.gpu.id, h.start, h.end) for h in remaining(b)} for b in (booking, other))
    return first == second


def holds_by_node(booking: Booking) -> dict[str, list[Hold]]:
    """Return the remaining holds, grouped by node id."""
    nodes: dict[str, list[Hold]] = {}
    for hold in remaining(booking):
        nodes.setdefault(hold.gpu.node_id, []).append(hold)
    return nodes


def released(booking: Booking, at: datetime) -> Booking:
    """Return the booking with all of its GPUs released at `at`. Its past is unchanged."""
    return replace(
        booking, holds=tuple(_release_hold(hold, at) for hold in booking.holds), lease_end=None
    )


def cancelled(booking: Booking) -> Booking:
    """Return the booking released and marked as cancelled at its `as_of`."""
    return replace(released(booking, booking.as_of), cancelled_at=booking.as_of)


def without(booking: Booking, gpu_ids: Collection[str]) -> Booking:
    """Return the booking with these GPUs released."""
    holds = (_release_hold(h, booking.as_of) if h.gpu.id in gpu_ids else h for h in booking.holds)
    return replace(booking, holds=tuple(holds))


def moved(booking: Booking, start: datetime, end: datetime) -> Booking:
    """Return the booking with a new period for its remaining GPUs."""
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
    """Return whether the booking has a lease of which more than half has passed."""
    return booking.lease_end is not None and booking.lease_end - now < LEASE / 2


def renewed(booking: Booking) -> Booking:
    """Return the booking with a fresh lease, or unchanged if it has no lease."""
    return replace(booking, lease_end=booking.as_of + LEASE) if booking.lease_end else booking


def with_lapse_applied(booking: Booking) -> Booking:
    """Return the booking released at the end of its lease, if the lease has expired."""
    if booking.lease_end and booking.lease_end <= booking.as_of:
        return released(booking, booking.lease_end)
    return booking


def _release_hold(hold: Hold, at: datetime) -> Hold:
    if not hold.outlasts(at):
        return hold
    return replace(hold, end=at) if hold.start < at else replace(hold, cancelled=True)
