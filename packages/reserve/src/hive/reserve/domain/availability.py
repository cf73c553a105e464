"""The current availability of each GPU, and the timeline of bookings and maintenance."""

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
    """The current availability of one GPU to one user."""

    sighting: GpuStatus
    """The GPU, with its condition and load at the latest reading."""
    status: Status
    holder: Holder | None = None
    """The active booking of this GPU, its parent or one of its slices."""
    maintenance: Maintenance | None = None
    free_at: datetime | None = None
    """When the current unbroken run of bookings and maintenance ends, if there is an end."""
    free_until: datetime | None = None
    """When the next booking or maintenance after that begins."""

    @property
    def gpu(self) -> Gpu:
        """The GPU that this describes."""
        return self.sighting.gpu


def assess(
    gpu_status: GpuStatus,
    *,
    holder: Holder | None,
    held: Edges,
    maintenance: Sequence[Maintenance],
    user: str,
    now: int,
) -> Availability:
    """Return a GPU's availability to a user.

    `held` and `maintenance` are the holds and the maintenance of this GPU from now on.
    """
    blocks = [(span(block.start, block.end), block) for block in maintenance]
    current = next((block for (start, end), block in blocks if start <= now < end), None)
    unavailable = clipped(merged([*paired(held), *(when for when, _ in blocks)]), (now, NEVER))
    free_at = unavailable.pop(0)[1] if unavailable and unavailable[0][0] == now else NEVER
    return Availability(
        sighting=gpu_status,
        status=_status(gpu_status, holder, current, user),
        holder=holder,
        maintenance=current,
        free_at=None if free_at == NEVER else moment(free_at),
        free_until=moment(unavailable[0][0]) if unavailable else None,
    )


def _status(
    gpu_status: GpuStatus, holder: Holder | None, maintenance: Maintenance | None, user: str
) -> Status:
    if maintenance:
        return "maintenance"
    if gpu_status.condition != "ready":
        return gpu_status.condition
    if holder:
        return "booked"
    return "busy" if set(gpu_status.users) - {user} else "free"


class Bar(TypedDict):
    """The GPUs of a booking that share one period. Times are in seconds since 1970."""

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
    """The bookings and maintenance of a period, in a compact form for drawing."""

    as_of: datetime
    gpus: list[Gpu]
    """The GPUs. `spans` and `closures` refer to them by their index in this list."""
    spans: list[Bar]
    """The booked periods."""
    closures: list[TimelineBlackout]
    """The periods of maintenance."""
