"""What the commands, the library and the hooks can ask of a calendar.

`service.calendar.LocalCalendar` and `client.http.calendar.HttpCalendar` implement it, and the type
checker holds both to it. Every method takes the acting user first.
"""

from __future__ import annotations

from collections.abc import Collection, Generator, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from hive.reserve.domain.bookings import Booking
    from hive.reserve.domain.history import Sample
    from hive.reserve.domain.imports import Archive, ImportReport
    from hive.reserve.domain.jobs import Job, JobRequest, LogPiece, UnfetchedResults
    from hive.reserve.domain.nodes import Gpu
    from hive.reserve.domain.notices import StoredNotice
    from hive.reserve.domain.reports import AuditEntry, By, Per, Report
    from hive.reserve.domain.requests import (
        BookingChange,
        BookingRequest,
        CalendarName,
        MaintenanceImpact,
        Outcome,
        Overview,
    )
    from hive.reserve.domain.rules import Group, Hardware, Maintenance, Rule, RuleKind, Rules, User
    from hive.reserve.domain.runs import BookedRun
    from hive.reserve.domain.watcher import NodeState, Permit, Watcher
    from hive.reserve.execution.folders import FolderSharing, MarkerFile


class Calendar(Protocol):
    """A calendar, with one attribute for each kind of resource.

    Accounts are not among them. Only a server has any, and its clients cannot do what it does.
    """

    @property
    def bookings(self) -> Bookings:
        """The calls for bookings."""

    @property
    def jobs(self) -> Jobs:
        """The calls for jobs."""

    @property
    def maintenance(self) -> MaintenanceApi:
        """The calls for maintenance."""

    @property
    def nodes(self) -> Nodes:
        """The calls for nodes and GPUs."""

    @property
    def notices(self) -> Notices:
        """The calls for notices."""

    @property
    def reports(self) -> Reports:
        """The calls for usage reports and the audit log."""

    @property
    def rules(self) -> RulesApi:
        """The calls for users, groups and rules."""

    @property
    def runs(self) -> Runs:
        """The calls for the runs in a booking."""

    @property
    def watcher(self) -> WatcherApi:
        """The calls about the watcher."""

    def name(self) -> CalendarName:
        """Return where the calendar is, and whether it is private."""

    def import_archive(self, user: str, archive: Archive, *, dry_run: bool = False) -> ImportReport:
        """Import another system's records. Each is imported once, however often it is sent."""

    def backup(self, user: str, path: str) -> None:
        """Write the calendar to a new SQLite file, which holds password hashes too."""

    def restore(self, user: str, path: str) -> None:
        """Fill an empty calendar from a backup. That is refused over HTTP."""

    def close(self) -> None:
        """Close the connections. Bookings and jobs stay as they are."""


class Bookings(Protocol):
    """The calls for bookings. Everyone may see every booking.

    A change with `spare_jobs` is refused if it would end a job in the booking, or cut one short.
    One with a `version` raises `ConflictError` unless the booking is at that version. A `reason`
    goes to the holder of a booking that someone else changes.
    """

    def get(self, user: str, booking_id: int) -> Booking:
        """Return anyone's booking as it is now."""

    def create(self, user: str, request: BookingRequest) -> Booking:
        """Book all that was asked for, or else raise `RefusedError` and book nothing."""

    def rebook(
        self,
        user: str,
        booking_id: int,
        request: BookingRequest,
        *,
        placed: Booking | None = None,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Give an upcoming booking whatever the request gets. If refused, it stays as it is.

        With `placed`, it is refused unless it still has those GPUs and times.
        """

    def update(
        self,
        user: str,
        booking_id: int,
        wanted: BookingChange,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Change a booking's times or texts. It keeps its GPUs."""

    def cancel(
        self,
        user: str,
        booking_id: int,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Cancel a booking, which remains in the history. Cancelling twice is harmless."""

    def release(
        self,
        user: str,
        booking_id: int,
        *,
        on: Sequence[str] = (),
        count: int | None = None,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Give back the selected GPUs, the last `count` of them, or else whatever is left."""

    def renew(self, user: str, booking_id: int) -> Booking:
        """Renew the lease of a booking that ends unless it is renewed."""

    def list(
        self,
        user: str,
        *,
        everyone: bool = False,
        holder: str | None = None,
        past: bool = False,
        start: datetime | None = None,
        end: datetime | None = None,
    ) -> list[Booking]:
        """Return the bookings that hold a GPU between `start`, or now, and `end`.

        They are the user's own unless `everyone` or `holder` is given. `past` adds the ended and
        the cancelled.
        """


class Jobs(Protocol):
    """The calls for jobs. Only a job's user and the admins see its command and its output."""

    def get(self, user: str, job_id: int) -> Job:
        """Return anyone's job as it is now."""

    def sweep(self, user: str, sweep_id: int) -> list[Job]:
        """Return all the jobs of a sweep."""

    def shared_folder(
        self, user: str, wanted: JobRequest, marker: MarkerFile
    ) -> FolderSharing | None:
        """Return the user's folder if the nodes that the job may get share it, or else None."""

    def keep_snapshot(self, user: str, packed: bytes) -> str:
        """Store a gzipped tar, and return the digest by which the user's jobs can name it."""

    def submit(self, user: str, wanted: JobRequest) -> list[Job]:
        """Queue all the jobs of a submission, or else raise an error and queue none."""

    def rerun(
        self, user: str, job_ids: Sequence[int], *, duration: timedelta | None = None
    ) -> list[Job]:
        """Queue new jobs like these, which are of one submission."""

    def kill(self, user: str, job_id: int, *, force: bool = False) -> Job:
        """End a job. A running one stays so until its nodes confirm, unless `force` is set."""

    def kill_many(
        self,
        user: str,
        *,
        job_ids: Sequence[int] = (),
        sweep_ids: Sequence[int] = (),
        force: bool = False,
    ) -> list[Job]:
        """End these jobs and all the jobs of these sweeps. If one is refused, none is ended."""

    def log(
        self,
        user: str,
        job_id: int,
        *,
        rank: int = 0,
        attempt: int | None = None,
        offset: int = 0,
        tail: int | None = None,
    ) -> LogPiece:
        """Return a piece of one rank's log, from byte `offset` or from the last `tail` lines on."""

    def results(
        self,
        user: str,
        job_id: int,
        *,
        rank: int | None = None,
        attempt: int | None = None,
        paths: Sequence[str] = (),
    ) -> Generator[bytes, None, None]:
        """Yield a gzipped tar of paths in the job's folder, or of all that the job wrote."""

    def mark_fetched(
        self,
        user: str,
        job_id: int,
        *,
        rank: int | None = None,
        attempt: int | None = None,
        paths: Sequence[str] = (),
    ) -> None:
        """Record that the user has saved what `results` gave for the same arguments."""

    def unfetched(self, user: str, node_ids: Sequence[str]) -> list[UnfetchedResults]:
        """Return everyone's jobs whose results on these nodes were never fetched."""

    def list(
        self, user: str, *, everyone: bool = False, past: bool = False, limit: int = 1000
    ) -> list[Job]:
        """Return the unfinished jobs, and the last `limit` to end: within a day, unless `past`."""


class RulesApi(Protocol):
    """The calls for users, groups, grants, limits and quotas.

    A change that would take time from bookings is applied only if their ids are in `cancel`. One
    with a `version` raises `ConflictError` unless the item is at that version, where 0 means that
    it does not exist.
    """

    def get(self, user: str) -> Rules:
        """Return every user, group and rule, with their versions."""

    def save(
        self,
        user: str,
        item: User | Group | Rule,
        *,
        default_groups: bool = True,
        cancel: Collection[int] = (),
        version: int | None = None,
    ) -> Outcome:
        """Add a user, a group or a rule, or replace the one of its kind and name.

        With `default_groups`, a new user also joins the default groups.
        """

    def remove(
        self,
        user: str,
        kind: Literal["user", "group"] | RuleKind,
        name: str,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
    ) -> Outcome:
        """Remove a user, a group or a rule. A user's jobs are killed."""


class MaintenanceApi(Protocol):
    """The calls that block GPUs for maintenance."""

    def create(
        self,
        user: str,
        hardware: Hardware,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        reason: str | None = None,
        cancel: bool = False,
        agreed: Collection[int] | None = None,
        dry_run: bool = False,
    ) -> MaintenanceImpact:
        """Add maintenance. With `cancel`, the bookings that it hits lose what overlaps it.

        With `agreed`, nothing is done if it would cut a booking whose id is not among those.
        """

    def end(self, user: str, maintenance_id: int, *, version: int | None = None) -> Maintenance:
        """End maintenance now, or call it off if it has not begun."""

    def list(self, user: str) -> list[MaintenanceImpact]:
        """Return the current and the coming maintenance, with the bookings that each hits."""


class Nodes(Protocol):
    """The calls for nodes and GPUs."""

    def overview(
        self, user: str, *, on: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> Overview:
        """Return the state of each selected GPU now, with the user's bookings."""

    def hardware(
        self, user: str, on: Sequence[str], exclude: Sequence[str] = (), *, quick: bool = False
    ) -> Hardware:
        """Resolve selectors to ids. With `quick`, only nodes whose devices are named are probed."""

    def gpus(self, user: str) -> list[Gpu]:
        """Return the GPUs that the calendar has seen, without probing any node."""

    def names(self, user: str) -> dict[str, str]:
        """Return the nodes' names by their ids, also of those that have never answered."""

    def readings(self, user: str, *, on: Sequence[str] = ()) -> list[NodeState]:
        """Return the watcher's latest reading of each node."""

    def history(
        self,
        user: str,
        node: str,
        *,
        start: datetime,
        end: datetime | None = None,
        points: int = 200,
    ) -> list[Sample]:
        """Return up to `points` samples of the node with this id or name."""


class Reports(Protocol):
    """The calls for usage reports and the audit log."""

    def usage(
        self,
        user: str,
        *,
        start: datetime,
        end: datetime | None = None,
        by: By = "user",
        per: Per | None = None,
        zone: str = "UTC",
    ) -> Report:
        """Return a period's GPU-hours, and with `per` those of each day, week or month."""

    def audit(
        self,
        user: str,
        *,
        subject: str | None = None,
        actor: str | None = None,
        since: datetime | None = None,
        limit: int = 100,
    ) -> list[AuditEntry]:
        """Return the newest entries of the audit log, oldest first."""


class Runs(Protocol):
    """The calls that record the programs which run in a booking."""

    def save(self, user: str, booking_id: int, run: BookedRun) -> BookedRun:
        """Record a run before it starts, or what has become of it since."""

    def list(self, user: str, booking_id: int) -> list[BookedRun]:
        """Return the booking's open runs and its latest ended ones, oldest first."""


class WatcherApi(Protocol):
    """The calls about the watcher."""

    def get(self, user: str) -> Watcher | None:
        """Return the watcher that is running, or None."""

    def public_key(self, user: str) -> str:
        """Return the SSH key of the last watcher, even if it has stopped."""

    def permits(
        self, user: str, node_ids: Collection[str], *, of: str | None = None, anew: bool = False
    ) -> list[Permit]:
        """Ask the watcher what it can do on these nodes for the user, or for `of`.

        Nodes that give no answer are left out. A recent yes is trusted, unless `anew` is set.
        """


class Notices(Protocol):
    """The calls for notices."""

    def send_test(self, user: str) -> None:
        """Send a test notice by mail to the admins, and to the webhooks."""

    def list(self, user: str, *, everyone: bool = False, limit: int = 50) -> list[StoredNotice]:
        """Return the newest notices, oldest first."""
