"""Runs on the GPUs of a booking, which end with it."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from hive.core import InputError, RefusedError
from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.validation import check_count, check_text, check_times

MAX_OPEN_RUNS = 1000
"""The most runs that a booking may have which are not known to have ended."""
MIN_EXTENSION = timedelta(minutes=1)

_MAX_RANKS = 4096
_MAX_ID_LENGTH = 200
_MAX_PERIOD = timedelta(days=366)
_SECOND = timedelta(seconds=1)


@dataclass(frozen=True, kw_only=True)
class RunRank:
    """One rank of a run, and the node that it runs on."""

    rank: int
    node_id: str


@dataclass(frozen=True, kw_only=True)
class BookedRun:
    """A run in a booking, with what must be done for it even if its client has gone."""

    id: str
    """The run's id, as in `run:ID`."""
    ranks: tuple[RunRank, ...]
    timer_end: datetime
    """The booking's end, as the timers on the run's nodes were last set."""
    grace: timedelta = timedelta(seconds=10)
    """The time from SIGTERM to SIGKILL, if it has to be stopped."""
    distributed: bool = False
    """Whether the failure of one rank ends the others."""
    releases: bool = False
    """Whether the booking is released once the run has ended."""
    extension: timedelta | None = None
    """How much to extend the booking by as it nears its end. Null lets it end."""
    warning: timedelta = timedelta(minutes=5)
    """How long before the booking's end it is extended."""
    only_in_use: bool = False
    """Whether the booking is extended only while a process is on its GPUs, as for a shell."""
    ended: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{1,32}", self.id):
            raise InputError(f"'{self.id[:80]}' is not a run's id.")
        check_count(len(self.ranks), "ranks", most=_MAX_RANKS)
        for rank in self.ranks:
            check_count(rank.rank, "ranks", least=0)
            check_text(rank.node_id, "node's id", _MAX_ID_LENGTH)
        check_times(self.timer_end)
        for period in (self.grace, self.warning, self.extension or timedelta()):
            if not timedelta() <= period <= _MAX_PERIOD:
                raise InputError("A run's grace, warning and extension are at most a year each.")

    @property
    def node_ids(self) -> set[str]:
        """The ids of the nodes that its ranks run on."""
        return {rank.node_id for rank in self.ranks}


def end_on(booking: Booking, node_ids: Collection[str]) -> datetime:
    """Return the earliest time at which the booking has no GPU left on one of these nodes."""
    holds = [hold for hold in booking.holds if not hold.cancelled]
    return min(
        max((hold.end for hold in holds if hold.gpu.node_id == node), default=booking.start)
        for node in node_ids
    )


def outlived_by(run: BookedRun, booking: Booking) -> list[Hold]:
    """Return the holds on the run's nodes that end, or have ended, while the run may go on."""
    end, nodes = end_on(booking, run.node_ids), run.node_ids
    holds = (hold for hold in booking.holds if not hold.cancelled)
    return [hold for hold in holds if hold.gpu.node_id in nodes and hold.end < end]


def was_cut_short(run: BookedRun, booking: Booking) -> bool:
    """Return whether the booking has ended earlier than the run's timers are set to.

    A booking that has merely reached its planned end is left to those timers, since the calendar's
    clock may have jumped.
    """
    end = end_on(booking, run.node_ids)
    return end <= booking.as_of and end < run.timer_end


def why_it_ends_early(run: BookedRun, booking: Booking) -> str | None:
    """Return why extending the booking would give the run no more time, or None if it would."""
    if end_on(booking, run.node_ids) < booking.end:
        return "The booking loses its GPUs on one of the run's nodes before it ends."
    return None


def is_near_its_end(run: BookedRun, booking: Booking, *, share: float = 1) -> bool:
    """Return whether the booking ends within `share` times the run's warning period."""
    end = end_on(booking, run.node_ids)
    return timedelta() < end - booking.as_of <= share * min(run.warning, (end - booking.start) / 2)


def extend_as_far_as_fits(extend: Callable[[timedelta], object], step: timedelta) -> str | None:
    """Call `extend` with the whole step, or else with as much of it as is allowed.

    Returns why the whole step was refused, or None if it was not.
    """

    def refusal_of(part: timedelta) -> str | None:
        try:
            extend(max(part // _SECOND, 1) * _SECOND)
        except (RefusedError, InputError) as error:
            return error.message
        return None

    if refusal := refusal_of(step):
        while (step := step / 2) >= MIN_EXTENSION:
            refusal_of(step)
    return refusal
