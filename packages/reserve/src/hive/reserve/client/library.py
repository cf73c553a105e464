"""The calendar as a library."""

import os
from collections.abc import Collection
from dataclasses import fields
from datetime import datetime
from typing import Literal, Self

from hive.core import InputError
from hive.reserve.api.protocol import Calendar
from hive.reserve.client.arguments import (
    Duration,
    Selectors,
    Time,
    as_duration,
    as_selectors,
    as_time,
)
from hive.reserve.client.clock import local_zone_name, read_past_time
from hive.reserve.client.jobs import Queue
from hive.reserve.client.references import booking_id_of, booking_id_to_extend
from hive.reserve.client.runs import sync_runs_with_booking
from hive.reserve.client.wait import wait_for
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.history import Sample
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.reports import AuditEntry, By, Per, Report
from hive.reserve.domain.requests import BookingChange, BookingRequest, MaintenanceImpact, Outcome
from hive.reserve.domain.rules import Group, Hardware, Rule, RuleKind, Rules, User
from hive.reserve.domain.validation import parse_memory


class Client:
    """One user's access to a calendar. Threads may share one, and closing it is optional.

    A change with a `version` raises `ConflictError` unless the booking is still at that version.
    A `reason` goes into the notice that the holder gets of someone else's change.
    """

    def __init__(self, calendar: Calendar, user: str) -> None:
        self._calendar = calendar
        self.user = user
        self.jobs = Queue(calendar.jobs, user)
        self.admin = Admin(calendar, user)

    def book(
        self,
        count: int | None = None,
        *,
        duration: Duration | None = None,
        at: Time | None = None,
        until: Time | None = None,
        nodes: int = 1,
        on: Selectors | None = None,
        exclude: Selectors | None = None,
        gpu_model: str | None = None,
        min_memory: str | int | None = None,
        earliest: bool = False,
        wait: bool = False,
        title: str | None = None,
        holder: str | None = None,
    ) -> "HeldBooking":
        """Book `count` GPUs on each of `nodes` nodes, or raise `RefusedError` and book none.

        Without `count` it books exactly what `on` selects.
        """
        start = as_time(at)
        request = BookingRequest(
            count=count,
            nodes=nodes,
            start=start,
            duration=as_duration(duration),
            end=as_time(until, after=start),
            earliest=earliest,
            on=as_selectors(on),
            exclude=as_selectors(exclude),
            model=gpu_model,
            min_memory_mib=None if min_memory is None else parse_memory(min_memory),
            title=title,
            holder=holder,
        )
        if wait:
            return HeldBooking(wait_for(self._calendar, self.user, request), self)
        return HeldBooking(self._calendar.bookings.create(self.user, request), self)

    def booking(self, booking_id: int | str) -> Booking:
        """Return anyone's booking as it is now. `"job:7"` names the booking of that job."""
        return self._calendar.bookings.get(
            self.user, booking_id_of(self._calendar, self.user, booking_id)
        )

    def bookings(
        self,
        *,
        everyone: bool = False,
        past: bool = False,
        start: Time | None = None,
        end: Time | None = None,
    ) -> list[Booking]:
        """Yours from `start`, or now, until `end`. `past` adds the ended and the cancelled."""
        first = as_time(start)
        return self._calendar.bookings.list(
            self.user, everyone=everyone, past=past, start=first, end=as_time(end, after=first)
        )

    def gpus(self) -> list[Gpu]:
        """Those that the calendar has seen."""
        return self._calendar.nodes.gpus(self.user)

    def report(
        self,
        *,
        since: Time = "30d",
        until: Time | None = None,
        by: By = "user",
        per: Per | None = None,
    ) -> Report:
        """Return the GPU-hours of a period, and with `per` of each local day, week or month."""
        start = read_past_time(since)
        end = as_time(until, after=start)
        return usage_report(self._calendar, self.user, start, end, by=by, per=per)

    def history(self, node: str, *, since: Time = "24h", until: Time | None = None) -> list[Sample]:
        """Return up to 200 samples of what the watcher has seen on the node."""
        start = read_past_time(since)
        end = as_time(until, after=start)
        return self._calendar.nodes.history(self.user, node, start=start, end=end)

    def extend(
        self,
        booking_id: int | str,
        *,
        by: Duration | None = None,
        until: Time | None = None,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Give a booking another end. `"job:7"` gives that running job more time.

        With `spare_jobs`, an earlier end is refused if it would cut a job short.
        """
        booking_id = booking_id_to_extend(self._calendar, self.user, booking_id)
        end = as_time(until, after=self.booking(booking_id).start) if until else None
        change = BookingChange(extend_by=as_duration(by), end=end)
        return self._calendar.bookings.update(
            self.user, booking_id, change, spare_jobs=spare_jobs, version=version, reason=reason
        )

    def move(
        self,
        booking_id: int,
        *,
        at: Time,
        duration: Duration | None = None,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Give an upcoming booking another start, on the same GPUs."""
        change = BookingChange(start=as_time(at), duration=as_duration(duration))
        return self._passed_on(
            self._calendar.bookings.update(
                self.user, booking_id, change, version=version, reason=reason
            )
        )

    def retitle(self, booking_id: int, title: str, *, version: int | None = None) -> Booking:
        change = BookingChange(title=title)
        return self._passed_on(
            self._calendar.bookings.update(self.user, booking_id, change, version=version)
        )

    def cancel(
        self,
        booking_id: int,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Cancel a booking. That ends the jobs in it, or with `spare_jobs` is refused if it would.

        Bookings and jobs are numbered separately. To end a job by its own number, use `jobs.kill`.
        """
        cancelled = self._calendar.bookings.cancel(
            self.user, booking_id, spare_jobs=spare_jobs, version=version, reason=reason
        )
        return self._passed_on(cancelled)

    def release(
        self,
        booking_id: int,
        *,
        on: Selectors | None = None,
        count: int | None = None,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Give back the GPUs that `on` selects, `count` of them, or else whatever is left.

        That ends the jobs on them, or with `spare_jobs` is refused if it would.
        """
        released = self._calendar.bookings.release(
            self.user,
            booking_id,
            on=as_selectors(on),
            count=count,
            spare_jobs=spare_jobs,
            version=version,
            reason=reason,
        )
        return self._passed_on(released)

    def close(self) -> None:
        """Close the connections. Bookings stay as they are."""
        self._calendar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _passed_on(self, changed: Booking) -> Booking:
        return sync_runs_with_booking(self._calendar, self.user, changed)


class Admin:
    """A calendar's rules. A change that would cut bookings needs their ids as `cancel`.

    A change with a `version`, from `rules().versions`, raises `ConflictError` unless the thing is
    still at that version. The version 0 means that it must not exist yet.
    """

    def __init__(self, calendar: Calendar, user: str) -> None:
        self._calendar = calendar
        self._user = user

    def rules(self) -> Rules:
        return self._calendar.rules.get(self._user)

    def save(
        self,
        thing: User | Group | Rule,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
        default_groups: bool = True,
    ) -> Outcome:
        """Add it, or replace the one of its kind and name.

        With `default_groups`, a new user also joins those.
        """
        return self._calendar.rules.save(
            self._user, thing, default_groups=default_groups, cancel=cancel, version=version
        )

    def remove(
        self,
        kind: Literal["user", "group"] | RuleKind,
        name: str,
        *,
        cancel: Collection[int] = (),
        version: int | None = None,
    ) -> Outcome:
        return self._calendar.rules.remove(self._user, kind, name, cancel=cancel, version=version)

    def hardware(self, on: Selectors, *, exclude: Selectors | None = None) -> Hardware:
        """What the selectors mean now, as ids that last, for a grant."""
        return self._calendar.nodes.hardware(self._user, as_selectors(on), as_selectors(exclude))

    def block(
        self,
        on: Selectors,
        *,
        at: Time | None = None,
        until: Time | None = None,
        reason: str | None = None,
        cancel: bool = False,
    ) -> MaintenanceImpact:
        """Keep GPUs for maintenance. With `cancel`, bookings lose what overlaps it."""
        start = as_time(at)
        end = as_time(until, after=start)
        return self._calendar.maintenance.create(
            self._user, self.hardware(on), start=start, end=end, reason=reason, cancel=cancel
        )

    def unblock(self, maintenance_id: int, *, version: int | None = None) -> None:
        self._calendar.maintenance.end(self._user, maintenance_id, version=version)

    def maintenance(self) -> list[MaintenanceImpact]:
        return self._calendar.maintenance.list(self._user)

    def audit(self, *, subject: str | None = None, limit: int = 100) -> list[AuditEntry]:
        """The newest entries, oldest first."""
        return self._calendar.reports.audit(self._user, subject=subject, limit=limit)

    def backup(self, path: str | os.PathLike[str]) -> None:
        self._calendar.backup(self._user, os.fspath(path))


class HeldBooking(Booking):
    """A booking as it was just made. Leaving its `with` block releases it."""

    def __init__(self, booking: Booking, client: Client) -> None:
        super().__init__(**{field.name: getattr(booking, field.name) for field in fields(booking)})
        self._client = client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.release(self.id)


def usage_report(
    calendar: Calendar,
    user: str,
    start: datetime,
    end: datetime | None,
    *,
    by: By,
    per: Per | None,
) -> Report:
    """Return the usage of a period, and with `per` that of each of its local days or the like."""
    if not (zone := local_zone_name() if per else "UTC"):
        raise InputError(
            f"This machine's time zone has no name, so a report cannot be split per {per}.",
            remedy="Set TZ to one like Europe/Warsaw.",
        )
    return calendar.reports.usage(user, start=start, end=end, by=by, per=per, zone=zone)
