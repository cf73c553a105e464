"""Reports failed GPUs and unreadable nodes once a fault has lasted for `failed_after`."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.nodes import Gpu, fold_gpus
from hive.reserve.domain.notices import Notice
from hive.reserve.service.descriptions import named, when
from hive.reserve.service.watcher.enforcement import EnforcementRound

DAY = timedelta(days=1)
ROUNDS_BETWEEN_CHECKS = 12
"""How often a failed GPU's bookings are checked again, since other GPUs may become free."""


@dataclass
class _Fault:
    next_check: datetime
    reason: str = ""


class Failures:
    """Tracks how long each GPU and node has been failing, from one round to the next."""

    def __init__(self) -> None:
        self._gpu_faults: dict[str, _Fault] = {}
        self._unread_since: dict[str, datetime] = {}

    def evaluate(self, round_: EnforcementRound) -> None:
        """Report lasting faults, and move upcoming bookings off failed GPUs if that is enabled."""
        settings = round_.settings.protect
        if settings.warn_failed:
            self._report_nodes(round_)
        if not (settings.warn_failed or settings.move_bookings):
            return
        failing, counts_from = dict(_failed_gpus(round_)), round_.now + settings.failed_after
        self._gpu_faults = {
            gpu.id: self._gpu_faults.get(gpu.id) or _Fault(counts_from) for gpu in failing
        }
        due = {
            gpu: reason
            for gpu, reason in failing.items()
            if self._gpu_faults[gpu.id].next_check <= round_.now
        }
        for gpu, reason in due.items():
            pause = ROUNDS_BETWEEN_CHECKS * round_.settings.watch.interval
            self._gpu_faults[gpu.id] = _Fault(round_.now + pause, reason)
            _report_gpu(round_, gpu, reason)
        failed = {
            gpu_id: fault.reason for gpu_id, fault in self._gpu_faults.items() if fault.reason
        }
        for booking_id in sorted(
            {booking_id for gpu in due for booking_id in round_.booking_ids_on(gpu)}
        ):
            if booking_id not in round_.job_booking_ids and (booking := round_.booking(booking_id)):
                _move_or_report(round_, booking, failed)

    def _report_nodes(self, round_: EnforcementRound) -> None:
        silent = {}
        for node in round_.fleet.inventory():
            latest = round_.latest.get(node.id)
            error = latest and (latest.error or (latest.reading and latest.reading.error))
            if not error or node.state not in (None, "running"):
                continue
            since = silent[node.id] = self._unread_since.get(node.id, round_.now)
            if round_.now >= since + round_.settings.protect.failed_after:
                title = f"{node.name} has not been read since {when(since)}"
                key = f"silent:{node.id}"
                notice = Notice(kind="failure", key=key, admins=True, title=title, text=error)
                round_.notify(notice, again_after=DAY)
        self._unread_since = silent


_MISSING = "its node no longer lists it"


def _failed_gpus(round_: EnforcementRound) -> Iterator[tuple[Gpu, str]]:
    """Yield each known GPU that has an error or is missing, with the reason.

    A GPU that has fallen off the bus reports no UUID, so it is matched by its index.
    """
    readings = {key: reading for key, reading in round_.fresh.items() if not reading.error}
    seen = {device.id: device for reading in readings.values() for device in reading.devices}
    for gpu in round_.known_gpus():
        if device := seen.get(gpu.id):
            if device.error:
                yield gpu, device.error
        elif reading := readings.get(gpu.node_id):
            faults = (d.error for d in reading.devices if d.error and d.name == gpu.number)
            yield gpu, next(faults, _MISSING)


def _report_gpu(round_: EnforcementRound, gpu: Gpu, reason: str) -> None:
    """Notify the admins of a failed GPU, unless it is merely missing.

    A missing GPU may have been taken out, or be a MIG slice of an earlier layout.
    """
    if reason != _MISSING and round_.settings.protect.warn_failed:
        title = f"{gpu.name} has failed"
        notice = Notice(
            kind="failure", key=f"broken:{gpu.id}", admins=True, title=title, text=reason
        )
        round_.notify(notice, again_after=7 * DAY)


def _move_or_report(round_: EnforcementRound, booking: Booking, failed: dict[str, str]) -> None:
    """Move a booking off its failed GPUs, or else notify its holder and the admins."""
    lost = [hold.gpu for hold in remaining(booking) if hold.gpu.id in failed]
    causes = "\n".join(f"{gpu.name}: {failed[gpu.id]}" for gpu in lost)
    key = f"failed:{booking.id}:{','.join(gpu.id for gpu in lost)}"
    may_move = round_.settings.protect.move_bookings and booking.state == "upcoming"
    if may_move and (moved := round_.replace_gpus(booking, failed.keys())):
        gpus = fold_gpus(hold.gpu for hold in remaining(moved))
        round_.record("move", f"booking:{booking.id}", f"to {gpus}, as {fold_gpus(lost)} failed")
        title = f"Your {named(booking)} was moved to {gpus}"
        text = f"One of its GPUs has failed. Its times stay as they were.\n\n{causes}"
        notice = Notice(
            kind="failure", key=f"moved:{key}", user=booking.user, title=title, text=text
        )
        round_.notify(notice, again_after=timedelta())
        return
    notice = Notice(
        kind="failure",
        key=key,
        user=booking.user,
        admins=True,
        title=f"A GPU of {booking.user}'s {named(booking)} has failed",
        text=f"{causes}\n\nThe booking still has it. `hive reserve` shows what else is free.",
    )
    if round_.notify(notice, again_after=7 * DAY):
        round_.record("report", f"booking:{booking.id}", f"{fold_gpus(lost)} failed")
