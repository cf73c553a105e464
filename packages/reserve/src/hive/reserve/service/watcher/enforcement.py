"""The transaction in which the watcher compares the bookings with what is on the GPUs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import TypeVar

from hive.core import NodeReading
from hive.reserve.domain.bookings import Booking, released
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.notices import Notice, plain
from hive.reserve.domain.rules import Maintenance
from hive.reserve.domain.runs import BookedRun
from hive.reserve.domain.spans import NEVER, span, tick
from hive.reserve.domain.watcher import WATCHER, LatestReading
from hive.reserve.service.bookings.allocation import replace_gpus
from hive.reserve.service.nodes.catalog import sync_catalog
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.service.nodes.gpu_status import Occupant
from hive.reserve.service.permissions import any_booking
from hive.reserve.service.watcher.recorder import GpuOccupancy, gpu_occupancy
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Transaction

T = TypeVar("T")

_MAX_PROGRAM_LENGTH = 60


@dataclass(frozen=True, kw_only=True)
class EnforcementRound:
    """What the rules in `watcher.enforce` can see and do, within one transaction."""

    _tx: Transaction
    settings: ReserveSettings
    fleet: Fleet
    latest: dict[str, LatestReading]

    @property
    def now(self) -> datetime:
        """The time of the transaction."""
        return self._tx.now

    @cached_property
    def fresh(self) -> dict[str, NodeReading]:
        """The fresh readings by node id. Rules never act on an older reading."""
        return {
            node_id: reading
            for node_id, latest in self.latest.items()
            if (reading := latest.fresh(self.now))
        }

    @cached_property
    def occupancies(self) -> dict[str, GpuOccupancy]:
        """The processes and the holder of each GPU with a fresh reading, by its id."""
        return gpu_occupancy(self._tx, self.fresh.values(), self.settings.ignored_processes)

    @cached_property
    def job_booking_ids(self) -> set[int]:
        """The ids of the bookings that the queue made for jobs, and manages itself."""
        return self._tx.jobs.booking_ids()

    @cached_property
    def imminent(self) -> list[Booking]:
        """The bookings that are active or about to start."""
        return self._tx.bookings.find(span(self.now, self.now + self.settings.notices.ahead))

    @cached_property
    def bookings(self) -> list[Booking]:
        """The active and imminent bookings that users made themselves."""
        return [booking for booking in self.imminent if booking.id not in self.job_booking_ids]

    def notify(self, notice: Notice, *, again_after: timedelta | None = None) -> bool:
        """Queue a notice unless it repeats an earlier one, and return whether it was queued."""
        return self._tx.notices.send(notice, again_after=again_after)

    def record(self, action: str, subject: str, detail: str) -> None:
        """Enter an action of the watcher in the audit log."""
        record_action(self._tx, action, subject, detail)

    def booking(self, booking_id: int) -> Booking | None:
        """Return any booking as it is now."""
        return self._tx.bookings.get(booking_id)

    def booking_ids_on(self, gpu: Gpu) -> Iterator[int]:
        """Yield the ids of a GPU's active and upcoming bookings, from the last to the first."""
        now, end = tick(self.now), NEVER
        while end > now and (booking_id := self._tx.holds.booking_on(gpu.id, (now, end))):
            yield booking_id
            holds = any_booking(self._tx, booking_id).holds
            end = min(tick(hold.start) for hold in holds if hold.gpu.id == gpu.id)

    def booking_ids_with_jobs(self) -> set[int]:
        """Return the bookings that were made for unfinished jobs, or that such jobs run in."""
        return self._tx.jobs.bookings_in_use()

    def known_gpus(self) -> Iterable[Gpu]:
        """Return every GPU that the calendar has seen, also those that are gone."""
        return self._tx.nodes.catalog().gpus.values()

    def maintenance(self) -> list[Maintenance]:
        """Return the current and the coming maintenance."""
        return self._tx.rules.maintenance()

    def runs_in(self, booking: Booking) -> list[BookedRun]:
        """Return the booking's open runs and its latest ended ones."""
        return self._tx.runs.of(booking.id)

    def release(self, booking: Booking) -> None:
        """Give back all the GPUs of a booking now."""
        self._tx.bookings.save(released(booking, self.now))

    def replace_gpus(self, booking: Booking, failed: Collection[str]) -> Booking | None:
        """Replace an upcoming booking's failed GPUs with equivalent ones, or else return None."""
        gpu_snapshot = sync_catalog(self._tx, self.fleet.probe())
        return replace_gpus(self._tx, WATCHER, booking, failed, gpu_snapshot)


def run_round(
    tx: Transaction,
    apply_rules: Callable[[EnforcementRound], T],
    settings: ReserveSettings,
    fleet: Fleet,
    latest: Mapping[str, LatestReading],
) -> T:
    """Call `apply_rules` with the bookings and the latest readings, and return its result."""
    return apply_rules(
        EnforcementRound(_tx=tx, settings=settings, fleet=fleet, latest=dict(latest))
    )


def record_action(tx: Transaction, action: str, subject: str, detail: str) -> None:
    """Enter something that the watcher has done in the audit log."""
    tx.audit.add(WATCHER, action, subject, plain(detail))


def report_failure(
    tx: Transaction, subject: str, notice: Notice, *, again_after: timedelta
) -> None:
    """Record an action that the watcher could not take, and send the notice about it."""
    record_action(tx, "fail", subject, notice.text)
    tx.notices.send(notice, again_after=again_after)


def describe_process(occupant: Occupant, occupancy: GpuOccupancy) -> str:
    """Describe a process for a notice, as in "pid 12 (python) on a/0"."""
    where = occupancy.gpu.name + (" (simulated)" if occupancy.gpu.simulated else "")
    if not (process := occupant.process):
        return f"memory in use with no process listed on {where}"
    program = (process.program or "")[:_MAX_PROGRAM_LENGTH]
    facts = [program, "in a container" if process.container else ""]
    about = ", ".join(filter(None, facts))
    return f"pid {process.pid}{f' ({about})' if about else ''} on {where}"
