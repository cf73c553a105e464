"""Which GPUs a user could have: what is on them now, joined with what the calendar says."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.devices import Gpu, Sighting

Status = Literal["free", "booked", "busy", "split", "broken", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Holder:
    """A booking that keeps a GPU from being booked."""

    booking: int
    user: str
    start: datetime
    end: datetime


@dataclass(frozen=True, kw_only=True)
class Availability:
    """How one GPU stands for one user and one period."""

    sighting: Sighting
    status: Status
    holder: Holder | None = None
    """The first booking in the period of this GPU, its parent or one of its slices."""

    @property
    def gpu(self) -> Gpu:
        return self.sighting.gpu


def assess(
    sightings: Sequence[Sighting],
    bookings: Iterable[Booking],
    *,
    user: str,
    start: datetime,
    end: datetime,
) -> list[Availability]:
    holds = _holds_by_card(bookings, start, end)
    found = []
    for sighting in sightings:
        holder = _first_holder(sighting.gpu, holds[_card(sighting.gpu)])
        status = _status(sighting, holder, user)
        found.append(Availability(sighting=sighting, status=status, holder=holder))
    return found


def _card(gpu: Gpu) -> str:
    return gpu.parent or gpu.id


def _holds_by_card(
    bookings: Iterable[Booking], start: datetime, end: datetime
) -> defaultdict[str, list[tuple[Booking, Hold]]]:
    holds = defaultdict(list)
    for booking in bookings:
        for hold in booking.holds:
            if hold.overlaps(start, end):
                holds[_card(hold.gpu)].append((booking, hold))
    return holds


def _first_holder(gpu: Gpu, holds_on_card: list[tuple[Booking, Hold]]) -> Holder | None:
    holders = (
        Holder(booking=booking.id, user=booking.user, start=hold.start, end=hold.end)
        for booking, hold in holds_on_card
        if gpu.parent is None or hold.gpu.id in (gpu.id, gpu.parent)
    )
    return min(holders, key=lambda holder: holder.start, default=None)


def _status(sighting: Sighting, holder: Holder | None, user: str) -> Status:
    if sighting.condition != "ready":
        return sighting.condition
    if holder:
        return "booked"
    return "busy" if set(sighting.users) - {user} else "free"
