"""The entry point of the service layer: one attribute for each kind of resource."""

from datetime import datetime
from pathlib import Path

from hive.core import Connections
from hive.reserve.domain.imports import Archive, ImportReport
from hive.reserve.domain.requests import CalendarName
from hive.reserve.service import imports, permissions
from hive.reserve.service.accounts import AccountService
from hive.reserve.service.bookings.service import BookingService
from hive.reserve.service.jobs.service import JobService
from hive.reserve.service.maintenance import MaintenanceService
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.service.nodes.service import NodeService
from hive.reserve.service.notices import NoticeService
from hive.reserve.service.reports import ReportService
from hive.reserve.service.rules import RuleService
from hive.reserve.service.runs import RunService
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.service.watcher.service import WatcherService
from hive.reserve.store import backups
from hive.reserve.store.database import Database


class LocalCalendar:
    """A calendar whose database this process opens. It implements `api.protocol.Calendar`."""

    def __init__(
        self, database: Database, fleet: Fleet, connections: Connections | None = None
    ) -> None:
        self._database = database
        self._uow = uow = UnitOfWork(database, fleet)
        self.accounts = AccountService(uow)
        self.bookings = BookingService(uow)
        self.maintenance = MaintenanceService(uow)
        self.nodes = NodeService(uow)
        self.notices = NoticeService(uow)
        self.reports = ReportService(uow)
        self.rules = RuleService(uow)
        self.runs = RunService(uow)
        self.watcher = WatcherService(uow)
        self.jobs = JobService(uow, self.watcher, connections)

    def name(self) -> CalendarName:
        """Return the calendar's location, and whether it is private."""
        backend = self._database.backend
        return CalendarName(location=backend.location, private=backend.private)

    def now(self) -> datetime:
        """Return the time on the database's clock, which decides what is in the past."""
        with self._uow.read() as tx:
            return tx.now

    def import_archive(self, user: str, archive: Archive, *, dry_run: bool = False) -> ImportReport:
        """Import another system's records, and report what was added and skipped."""
        with self._uow.write() as tx:
            return imports.import_archive(tx, user, archive, dry_run=dry_run)

    def backup(self, user: str, path: str) -> None:
        """Copy the calendar, including its password hashes, to a new SQLite file."""
        with self._uow.read() as tx:
            permissions.require_admin(tx, user, "make a backup")
        backups.back_up(self._database, Path(path).absolute())

    def restore(self, user: str, path: str) -> None:
        """Fill an empty calendar from a backup."""
        with self._uow.write() as tx:
            permissions.require_admin(tx, user, "restore a backup")
            backups.restore(tx, self._database.backend, Path(path).absolute())
            tx.audit.add(user, "restore", "calendar", f"from {path!a}")

    def close(self) -> None:
        """Close the connections to the nodes and to the database."""
        self.jobs.close()
        self._database.close()
