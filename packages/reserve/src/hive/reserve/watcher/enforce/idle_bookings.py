"""Warns about and releases bookings that have no process on any of their GPUs.

GPU load is ignored, since a working program may leave its GPU unused for a while.
"""

from dataclasses import dataclass
from datetime import datetime

from hive.core import format_duration
from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.nodes import fold_gpus
from hive.reserve.domain.notices import Notice
from hive.reserve.domain.spans import tick
from hive.reserve.service.descriptions import named, when
from hive.reserve.service.watcher.enforcement import EnforcementRound


@dataclass
class _IdlePeriod:
    since: datetime
    release_at: datetime | None = None
    """When the booking may be released. It is None until the holder has been warned."""


class IdleBookings:
    """Tracks how long each booking has been idle. A gap in the readings restarts the count."""

    def __init__(self) -> None:
        self._periods: dict[int, _IdlePeriod] = {}

    def evaluate(self, round_: EnforcementRound) -> None:
        """Warn the holders of idle bookings, and release them after the grace period if enabled."""
        settings, periods = round_.settings.protect, {}
        if not (settings.warn_idle or settings.release_idle):
            return
        with_jobs = round_.booking_ids_with_jobs()
        for booking in round_.bookings:
            if booking.id in with_jobs or not (seen_at := _seen_idle(round_, booking)):
                continue
            period = periods[booking.id] = self._periods.get(booking.id) or _IdlePeriod(round_.now)
            if not period.release_at and seen_at >= period.since + settings.idle_after:
                period.release_at = round_.now + settings.idle_grace
                _warn(round_, booking, period.since, period.release_at)
            elif settings.release_idle and period.release_at and seen_at >= period.release_at:
                _release(round_, booking, period.since)
        self._periods = periods


def _seen_idle(round_: EnforcementRound, booking: Booking) -> datetime | None:
    """Return when all the booking's GPUs were last seen empty, or None if any is not.

    Another user's process counts as use, since it may be what keeps the holder out.
    """
    occupancies = [round_.occupancies.get(hold.gpu.id) for hold in remaining(booking)]
    empty = [
        occupancy.reading.taken_at
        for occupancy in occupancies
        if occupancy and not occupancy.occupants
    ]
    return (
        min(empty)
        if booking.state == "active" and empty and len(empty) == len(occupancies)
        else None
    )


def _warn(
    round_: EnforcementRound, booking: Booking, since: datetime, release_at: datetime
) -> None:
    summary = _describe_idle_time(round_, booking, since)
    will_release = round_.settings.protect.release_idle and release_at < booking.end
    consequence = (
        f" Unless one starts, it is released at {when(release_at)}." if will_release else ""
    )
    notice = Notice(
        kind="idle",
        key=f"idle:{booking.id}:{tick(since)}",
        user=booking.user,
        title=f"Your {named(booking)} is idle",
        text=f"{summary}.{consequence}\n\nIf you are done: hive reserve release {booking.id}",
        node_id=remaining(booking)[0].gpu.node_id,
        warning=will_release,
    )
    round_.notify(notice)
    round_.record("warn", f"booking:{booking.id}", summary)


def _release(round_: EnforcementRound, booking: Booking, since: datetime) -> None:
    summary = _describe_idle_time(round_, booking, since)
    round_.release(booking)
    round_.record("release", f"booking:{booking.id}", summary)
    notice = Notice(
        kind="idle",
        key=f"released:{booking.id}",
        user=booking.user,
        title=f"Your idle {named(booking)} was released",
        text=f"{summary}.",
    )
    round_.notify(notice)


def _describe_idle_time(round_: EnforcementRound, booking: Booking, since: datetime) -> str:
    gpus = fold_gpus(hold.gpu for hold in remaining(booking))
    return f"No process has been on {gpus} for {format_duration(round_.now - since)}"
