"""One look at the bookings and the GPUs together, and what may come of it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from hive.core import NodeReading
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.notices import Notice, plain
from hive.reserve.domain.spans import span
from hive.reserve.domain.watcher import WATCHER, Latest
from hive.reserve.service.sightings import Occupant
from hive.reserve.service.survey import Fleet
from hive.reserve.settings import ReserveSettings
from hive.reserve.store.database import Transaction
from hive.reserve.watcher.monitor.occupancy import GpuOccupancy, spots_of

_LONGEST_PROGRAM = 60


@dataclass(frozen=True, kw_only=True)
class Round:
    tx: Transaction
    settings: ReserveSettings
    fleet: Fleet
    latest: dict[str, Latest]

    @property
    def now(self) -> datetime:
        return self.tx.now

    @cached_property
    def fresh(self) -> dict[str, NodeReading]:
        """By node id. Nothing is done on the strength of any other reading."""
        return {key: found for key, one in self.latest.items() if (found := one.fresh(self.now))}

    @cached_property
    def spots(self) -> dict[str, GpuOccupancy]:
        return spots_of(self.tx, self.fresh.values(), self.settings.ignored_processes)

    @cached_property
    def of_jobs(self) -> set[int]:
        """The bookings that the queue has made, and looks after itself."""
        return self.tx.jobs.booking_ids()

    @cached_property
    def imminent(self) -> list[Booking]:
        """Those that are active or about to start."""
        return self.tx.bookings.find(span(self.now, self.now + self.settings.notices.ahead))

    @cached_property
    def bookings(self) -> list[Booking]:
        """Of these, people's own."""
        return [booking for booking in self.imminent if booking.id not in self.of_jobs]

    def tell(self, notice: Notice, *, again_after: timedelta | None = None) -> bool:
        return self.tx.notices.send(notice, again_after=again_after)

    def record(self, action: str, subject: str, detail: str) -> None:
        self.tx.audit.add(WATCHER, action, subject, plain(detail))


def described(occupant: Occupant, spot: GpuOccupancy) -> str:
    where = spot.gpu.name + (" (simulated)" if spot.gpu.simulated else "")
    if not (process := occupant.process):
        return f"memory in use with no process listed on {where}"
    program = (process.program or "")[:_LONGEST_PROGRAM]
    facts = [program, "in a container" if process.container else ""]
    about = ", ".join(filter(None, facts))
    return f"pid {process.pid}{f' ({about})' if about else ''} on {where}"
