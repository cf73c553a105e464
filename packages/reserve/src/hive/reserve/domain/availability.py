"""How each GPU stands now, and the timeline of its bookings and maintenance."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from typing_extensions import TypedDict

from hive.reserve.domain.nodes import Gpu, GpuStatus
from hive.reserve.domain.rules import Maintenance
from hive.reserve.domain.spans import NEVER, Edges, clipped, merged, moment, paired, span

Status = Literal["free", "booked", "busy", "maintenance", "split", "broken", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Holder:
    """A booking that keeps a GPU from being booked."""

    booking: int
    user: str
    start: datetime
    end: datetime


@dataclass(frozen=True, kw_only=True)
class Availability:
    """How one GPU stands now, for one user."""

    sighting: GpuStatus
    status: Status
    holder: Holder | None = None
    """The active booking of this GPU, its parent or one of its slices."""
    maintenance: Maintenance | None = None
    free_at: datetime | None = None
    """When the bookings and maintenance that follow each other from now end, if they do."""
    free_until: datetime | None = None
    """When the next booking or maintenance after that begins."""

    @property
    def gpu(self) -> Gpu:
        return self.sighting.gpu


def assess(
    sighting: GpuStatus,
    *,
    holder: Holder | None,
    held: Edges,
    maintenance: Sequence[Maintenance],
    user: str,
    now: int,
) -> Availability:
    """`held` and `maintenance` are this GPU's, from now on."""
    blocks = [(span(block.start, block.end), block) for block in maintenance]
    current = next((block for (start, end), block in blocks if start <= now < end), None)
    closed = clipped(merged([*paired(held), *(when for when, _ in blocks)]), (now, NEVER))
    free_at = closed.pop(0)[1] if closed and closed[0][0] == now else NEVER
    return Availability(
        sighting=sighting,
        status=_status(sighting, holder, current, user),
        holder=holder,
        maintenance=current,
        free_at=None if free_at == NEVER else moment(free_at),
        free_until=moment(closed[0][0]) if closed else None,
    )


def _status(
    sighting: GpuStatus, holder: Holder | None, maintenance: Maintenance | None, user: str
) -> Status:
    if maintenance:
        return "maintenance"
    if sighting.condition != "ready":
        return sighting.condition
    if holder:
        return "booked"
    return "busy" if set(sighting.users) - {user} else "free"


class Bar(TypedDict):
    """The GPUs of a booking that have one period. Times are in seconds since 1970."""

    booking: int
    version: int
    user: str
    title: str | None
    start: float
    end: float
    gpus: list[int]


class TimelineBlackout(TypedDict):
    """The GPUs that are blocked for a maintenance. Times are in seconds since 1970."""

    maintenance: int
    reason: str | None
    start: float
    end: float | None
    gpus: list[int]


@dataclass(frozen=True, kw_only=True)
class Timeline:
    as_of: datetime
    gpus: list[Gpu]
    """Spans and closures name these by their place in this list."""
    spans: list[Bar]
    closures: list[TimelineBlackout]
