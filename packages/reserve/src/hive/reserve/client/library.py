"""The Python library: the client that `connect` returns."""

from dataclasses import fields
from datetime import datetime
from typing import Self

from hive.core import InputError
from hive.reserve.api.protocol import Calendar
from hive.reserve.client.admin import Admin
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
from hive.reserve.domain.reports import By, Per, Report
from hive.reserve.domain.requests import BookingChange, BookingRequest
from hive.reserve.domain.validation import parse_memory


class Client:
    """Books GPUs and manages bookings as one user. Get one from `connect`.

    Threads may share a client, and closing it is optional. Times are datetimes or text such as
    `"tomorrow 9:00"`, and durations are timedeltas or text such as `"1h30m"`. Every method raises
    `HiveError` if the calendar or its server cannot be reached.

    Args:
        calendar: The open calendar.
        user: The user to act as.

    Attributes:
        user: The user that the client acts as.
        jobs: The calls for the job queue.
        admin: The calls for rules, maintenance, the audit log and backups.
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
        """Book all the GPUs that are asked for, or none.

        Args:
            count: The number of GPUs on each node. Without it, exactly those that `on` selects are
                booked.
            duration: How long the booking lasts. Either this or `until` is required.
            at: When it starts. The default is now.
            until: When it ends.
            nodes: The number of nodes.
            on: Selectors of the nodes or GPUs to choose from.
            exclude: Selectors of the nodes or GPUs to leave out.
            gpu_model: The GPU model, such as `"a100"`.
            min_memory: The least memory of each GPU, such as `"40G"` or a number of MiB.
            earliest: Whether to take the first free window from `at` on. It needs `duration`.
            wait: Whether to book that window and return only when it has started. An exception
                during the wait cancels the booking. It needs `duration`.
            title: What the booking is for.
            holder: The user for whom an admin books.

        Returns:
            The booking. If it is used in a `with` statement, leaving the block releases it.

        Raises:
            InputError: An argument is invalid.
            NoRoomError: The GPUs are not free at that time, but may be later.
            RefusedError: A rule forbids the booking, or it can never fit.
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
        """Look up any user's booking.

        Args:
            booking_id: The booking's id, or text such as `"job:7"` for that job's booking.

        Returns:
            The booking as it is at this moment.

        Raises:
            InputError: There is no such booking, or the job has none.
        """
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
        """List your bookings that hold a GPU during a period.

        Args:
            everyone: Whether to include other users' bookings.
            past: Whether to include ended and cancelled bookings.
            start: The start of the period. The default is now.
            end: The end of the period. By default it has none.

        Returns:
            The bookings as they are at this moment.

        Raises:
            InputError: A time is invalid, or the period ends before it starts.
        """
        first = as_time(start)
        return self._calendar.bookings.list(
            self.user, everyone=everyone, past=past, start=first, end=as_time(end, after=first)
        )

    def gpus(self) -> list[Gpu]:
        """List the GPUs that the calendar has seen, without probing any node.

        Returns:
            The GPUs, whether they are booked or free.
        """
        return self._calendar.nodes.gpus(self.user)

    def report(
        self,
        *,
        since: Time = "30d",
        until: Time | None = None,
        by: By = "user",
        per: Per | None = None,
    ) -> Report:
        """Add up the GPU-hours of a period.

        Args:
            since: The start of the period. A duration means that long ago.
            until: The end of the period. The default is now.
            by: Whether to total by `"user"`, `"group"` or `"node"`.
            per: Whether to split the totals by local `"day"`, `"week"` or `"month"`.

        Returns:
            The usage report.

        Raises:
            InputError: An argument is invalid, or `per` is given and the local time zone has no
                name.
        """
        start = read_past_time(since)
        end = as_time(until, after=start)
        return usage_report(self._calendar, self.user, start, end, by=by, per=per)

    def history(self, node: str, *, since: Time = "24h", until: Time | None = None) -> list[Sample]:
        """Read what the watcher has recorded of a node's load.

        Args:
            node: The node's name or id.
            since: The start of the period. A duration means that long ago.
            until: The end of the period. The default is now.

        Returns:
            Up to 200 samples.

        Raises:
            InputError: A time is invalid, or there is no such node.
        """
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
        """Change the end of a booking.

        Args:
            booking_id: The booking's id, or text such as `"job:7"` to give that running job more
                time.
            by: The time to add.
            until: The new end, instead of `by`.
            spare_jobs: Whether to refuse an earlier end that would cut a job short.
            version: The version that the booking must still have.
            reason: An explanation for the holder, if the booking is someone else's.

        Returns:
            The changed booking.

        Raises:
            InputError: An argument is invalid, or there is no such booking.
            ConflictError: The booking is no longer at `version`.
            RefusedError: The GPUs are taken, a rule forbids it, or you may not change the booking.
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
        """Give an upcoming booking another start, on the same GPUs.

        Args:
            booking_id: The booking's id.
            at: The new start.
            duration: The new length. By default the length is kept.
            version: The version that the booking must still have.
            reason: An explanation for the holder, if the booking is someone else's.

        Returns:
            The changed booking.

        Raises:
            InputError: An argument is invalid, or there is no such booking.
            ConflictError: The booking is no longer at `version`.
            RefusedError: The GPUs are taken, a rule forbids it, or you may not change the booking.
        """
        change = BookingChange(start=as_time(at), duration=as_duration(duration))
        return self._sync_runs(
            self._calendar.bookings.update(
                self.user, booking_id, change, version=version, reason=reason
            )
        )

    def retitle(self, booking_id: int, title: str, *, version: int | None = None) -> Booking:
        """Change the title of a booking.

        Args:
            booking_id: The booking's id.
            title: The new title.
            version: The version that the booking must still have.

        Returns:
            The changed booking.

        Raises:
            InputError: The title is invalid, or there is no such booking.
            ConflictError: The booking is no longer at `version`.
            RefusedError: You may not change the booking.
        """
        change = BookingChange(title=title)
        return self._sync_runs(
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
        """Cancel a booking, and end the jobs in it. It remains in the history.

        Bookings and jobs are numbered separately. To end a job by its own id, use `jobs.kill`.

        Args:
            booking_id: The booking's id.
            spare_jobs: Whether to refuse if that would end a job.
            version: The version that the booking must still have.
            reason: An explanation for the holder, if the booking is someone else's.

        Returns:
            The cancelled booking.

        Raises:
            InputError: There is no such booking.
            ConflictError: The booking is no longer at `version`.
            RefusedError: You may not change the booking, or `spare_jobs` prevents it.
        """
        cancelled = self._calendar.bookings.cancel(
            self.user, booking_id, spare_jobs=spare_jobs, version=version, reason=reason
        )
        return self._sync_runs(cancelled)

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
        """Give back some or all of a booking's GPUs, and end the jobs on them.

        Args:
            booking_id: The booking's id.
            on: Selectors of the GPUs to give back.
            count: The number of GPUs to give back. Without this or `on`, all are given back.
            spare_jobs: Whether to refuse if that would end a job.
            version: The version that the booking must still have.
            reason: An explanation for the holder, if the booking is someone else's.

        Returns:
            The changed booking.

        Raises:
            InputError: There is no such booking, or both `on` and `count` are given.
            ConflictError: The booking is no longer at `version`.
            RefusedError: You may not change the booking, or `spare_jobs` prevents it.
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
        return self._sync_runs(released)

    def close(self) -> None:
        """Close the connections. Bookings stay as they are."""
        self._calendar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _sync_runs(self, changed: Booking) -> Booking:
        return sync_runs_with_booking(self._calendar, self.user, changed)


class HeldBooking(Booking):
    """A booking as `Client.book` made it. Leaving its `with` block releases it.

    Args:
        booking: The booking whose fields are copied.
        client: The client that releases it.
    """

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
    """Return the usage of a period, split by local day, week or month if `per` is given."""
    if not (zone := local_zone_name() if per else "UTC"):
        raise InputError(
            f"This machine's time zone has no name, so a report cannot be split per {per}.",
            remedy="Set TZ to one like Europe/Warsaw.",
        )
    return calendar.reports.usage(user, start=start, end=end, by=by, per=per, zone=zone)
