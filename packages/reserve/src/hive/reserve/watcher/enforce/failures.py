"""GPUs that have failed and nodes that have gone silent. A fault must last to count."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.nodes import Gpu, fold_gpus
from hive.reserve.domain.notices import Notice
from hive.reserve.service.descriptions import named, when
from hive.reserve.service.watcher.enforcement import EnforcementRound

DAY = timedelta(days=1)
ROUNDS_BETWEEN_LOOKS = 12
"""At the bookings of a failed GPU, for which room may turn up later."""


@dataclass
class _Fault:
    next_look: datetime
    what: str = ""


class Failures:
    def __init__(self) -> None:
        self._of_gpus: dict[str, _Fault] = {}
        self._of_nodes: dict[str, datetime] = {}

    def judge(self, look: EnforcementRound) -> None:
        settings = look.settings.protect
        if settings.warn_failed:
            self._report_nodes(look)
        if not (settings.warn_failed or settings.move_bookings):
            return
        found, counts_from = dict(_failed_gpus(look)), look.now + settings.failed_after
        self._of_gpus = {gpu.id: self._of_gpus.get(gpu.id) or _Fault(counts_from) for gpu in found}
        due = {
            gpu: why for gpu, why in found.items() if self._of_gpus[gpu.id].next_look <= look.now
        }
        for gpu, why in due.items():
            pause = ROUNDS_BETWEEN_LOOKS * look.settings.watch.interval
            self._of_gpus[gpu.id] = _Fault(look.now + pause, why)
            _report_gpu(look, gpu, why)
        failed = {gpu_id: fault.what for gpu_id, fault in self._of_gpus.items() if fault.what}
        for booking_id in sorted({number for gpu in due for number in look.booking_ids_on(gpu)}):
            if booking_id not in look.of_jobs and (booking := look.booking(booking_id)):
                _rescue(look, booking, failed)

    def _report_nodes(self, look: EnforcementRound) -> None:
        silent = {}
        for node in look.fleet.inventory():
            latest = look.latest.get(node.id)
            error = latest and (latest.error or (latest.reading and latest.reading.error))
            if not error or node.state not in (None, "running"):
                continue
            since = silent[node.id] = self._of_nodes.get(node.id, look.now)
            if look.now >= since + look.settings.protect.failed_after:
                title = f"{node.name} has not been read since {when(since)}"
                key = f"silent:{node.id}"
                notice = Notice(kind="failure", key=key, admins=True, title=title, text=error)
                look.notify(notice, again_after=DAY)
        self._of_nodes = silent


_MISSING = "its node no longer lists it"


def _failed_gpus(look: EnforcementRound) -> Iterator[tuple[Gpu, str]]:
    """A GPU that has fallen off the bus cannot tell its UUID, so it is known by its place."""
    readings = {key: reading for key, reading in look.fresh.items() if not reading.error}
    seen = {device.id: device for reading in readings.values() for device in reading.devices}
    for gpu in look.known_gpus():
        if device := seen.get(gpu.id):
            if device.error:
                yield gpu, device.error
        elif reading := readings.get(gpu.node_id):
            faults = (d.error for d in reading.devices if d.error and d.name == gpu.number)
            yield gpu, next(faults, _MISSING)


def _report_gpu(look: EnforcementRound, gpu: Gpu, why: str) -> None:
    """One that is gone may have been taken out, or be a MIG slice of an earlier layout."""
    if why != _MISSING and look.settings.protect.warn_failed:
        title = f"{gpu.name} has failed"
        notice = Notice(kind="failure", key=f"broken:{gpu.id}", admins=True, title=title, text=why)
        look.notify(notice, again_after=7 * DAY)


def _rescue(look: EnforcementRound, booking: Booking, failed: dict[str, str]) -> None:
    lost = [hold.gpu for hold in remaining(booking) if hold.gpu.id in failed]
    causes = "\n".join(f"{gpu.name}: {failed[gpu.id]}" for gpu in lost)
    key = f"failed:{booking.id}:{','.join(gpu.id for gpu in lost)}"
    may_move = look.settings.protect.move_bookings and booking.state == "upcoming"
    if may_move and (moved := look.replace_gpus(booking, failed.keys())):
        gpus = fold_gpus(hold.gpu for hold in remaining(moved))
        look.record("move", f"booking:{booking.id}", f"to {gpus}, as {fold_gpus(lost)} failed")
        title = f"Your {named(booking)} was moved to {gpus}"
        text = f"A GPU of it has failed. Its times stay as they were.\n\n{causes}"
        notice = Notice(
            kind="failure", key=f"moved:{key}", user=booking.user, title=title, text=text
        )
        look.notify(notice, again_after=timedelta())
        return
    notice = Notice(
        kind="failure",
        key=key,
        user=booking.user,
        admins=True,
        title=f"A GPU of {booking.user}'s {named(booking)} has failed",
        text=f"{causes}\n\nThe booking still has it. `hive reserve` shows what else is free.",
    )
    if look.notify(notice, again_after=7 * DAY):
        look.record("report", f"booking:{booking.id}", f"{fold_gpus(lost)} failed")
