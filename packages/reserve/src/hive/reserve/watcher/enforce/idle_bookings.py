"""Bookings with no process on any of their GPUs. Load says nothing: a program may be thinking."""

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
class _Lull:
    since: datetime
    release_at: datetime | None = None
    """Set by the warning."""


class IdleBookings:
    """Only time that was seen counts, so a gap in the readings starts the count again."""

    def __init__(self) -> None:
        self._lulls: dict[int, _Lull] = {}

    def judge(self, look: EnforcementRound) -> None:
        settings, lulls = look.settings.protect, {}
        if not (settings.warn_idle or settings.release_idle):
            return
        spared = look.booking_ids_with_jobs()
        for booking in look.bookings:
            if booking.id in spared or not (seen_at := _seen_idle(look, booking)):
                continue
            lull = lulls[booking.id] = self._lulls.get(booking.id) or _Lull(look.now)
            if not lull.release_at and seen_at >= lull.since + settings.idle_after:
                lull.release_at = look.now + settings.idle_grace
                _warn(look, booking, lull.since, lull.release_at)
            elif settings.release_idle and lull.release_at and seen_at >= lull.release_at:
                _release(look, booking, lull.since)
        self._lulls = lulls


def _seen_idle(look: EnforcementRound, booking: Booking) -> datetime | None:
    """When all its GPUs were last seen empty. One who is kept out by an intruder is not idle."""
    occupancies = [look.occupancies.get(hold.gpu.id) for hold in remaining(booking)]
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


def _warn(look: EnforcementRound, booking: Booking, since: datetime, release_at: datetime) -> None:
    fact = _idle_for(look, booking, since)
    will_release = look.settings.protect.release_idle and release_at < booking.end
    threat = f" Unless one starts, it is released at {when(release_at)}." if will_release else ""
    notice = Notice(
        kind="idle",
        key=f"idle:{booking.id}:{tick(since)}",
        user=booking.user,
        title=f"Your {named(booking)} is idle",
        text=f"{fact}.{threat}\n\nIf you are done: hive reserve release {booking.id}",
        node_id=remaining(booking)[0].gpu.node_id,
        warning=will_release,
    )
    look.notify(notice)
    look.record("warn", f"booking:{booking.id}", fact)


def _release(look: EnforcementRound, booking: Booking, since: datetime) -> None:
    fact = _idle_for(look, booking, since)
    look.release(booking)
    look.record("release", f"booking:{booking.id}", fact)
    notice = Notice(
        kind="idle",
        key=f"released:{booking.id}",
        user=booking.user,
        title=f"Your idle {named(booking)} was released",
        text=f"{fact}.",
    )
    look.notify(notice)


def _idle_for(look: EnforcementRound, booking: Booking, since: datetime) -> str:
    gpus = fold_gpus(hold.gpu for hold in remaining(booking))
    return f"No process has been on {gpus} for {format_duration(look.now - since)}"
