"""The requests that the service takes and the results that it returns. All can be sent as JSON."""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hive.core import InputError, RefusedError, parse_duration
from hive.reserve.domain.availability import Availability
from hive.reserve.domain.blackouts import Cut
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.errors import NotFoundError
from hive.reserve.domain.rules import Maintenance
from hive.reserve.domain.validation import (
    MAX_DESCRIPTION_LENGTH,
    MAX_NAME_LENGTH,
    MAX_TITLE_LENGTH,
    check_count,
    check_period,
    check_text,
    check_user_name,
)

MIN_DURATION = timedelta(seconds=1)
ABSENT = 0
"""The version of something that does not exist. A change with this version can only create."""


@dataclass(frozen=True, kw_only=True)
class GpuRequest:
    """The GPUs that a booking or a job asks for: how many, of which kind, and when."""

    count: int | None
    """The number of GPUs per node. None is all that `on` selects, or that a job's booking has."""
    nodes: int = 1
    start: datetime | None = None
    """When to start. None is now for a booking, and as soon as there is room for a job."""
    duration: timedelta | None = None
    """How long the GPUs are needed. A job inside a booking may omit it, to run until the end."""
    model: str | None = None
    """Words of the model's name, such as `a100` or `rtx 4090`."""
    min_memory_mib: int | None = None

    def _check_gpus(self) -> None:
        check_count(self.count, "GPUs")
        check_count(self.nodes, "nodes")
        check_count(self.min_memory_mib, "MiB of memory", most=2**40)
        check_text(self.model, "model", MAX_NAME_LENGTH)


@dataclass(frozen=True, kw_only=True)
class NodeSelectors:
    """The nodes and GPUs that a request may use, as the user typed them."""

    on: tuple[str, ...] = ()
    """Selectors of the nodes or GPUs to use. If it is empty, the whole inventory may be used."""
    exclude: tuple[str, ...] = ()
    """Selectors of the nodes or GPUs to avoid."""


@dataclass(frozen=True, kw_only=True)
class BookingRequest(NodeSelectors, GpuRequest):
    """A request to book `count` GPUs per node, for a `duration` or until an `end`."""

    end: datetime | None = None
    earliest: bool = False
    """Whether to book the first window from `start` on in which the request fits."""
    title: str | None = None
    description: str | None = None
    holder: str | None = None
    """The user to book for, if an admin books for someone else."""
    prefer_node: str | None = None
    """The id of a node to choose if it has room."""
    leased: bool = False
    """Whether the booking ends by itself unless it keeps being renewed."""

    def __post_init__(self) -> None:
        self._check_gpus()
        check_title_and_description(self.title, self.description)
        _check_timing(self.start, self.duration, self.end)
        if self.holder is not None:
            check_user_name(self.holder)
        if (self.duration is None) == (self.end is None):
            raise InputError("A booking needs either a duration or an end.")
        if self.earliest and self.end:
            raise InputError("To book the earliest window, give a duration instead of an end.")
        if self.count is None and (not self.on or self.nodes != 1):
            raise InputError("Say how many GPUs to book, or name exactly which.")


@dataclass(frozen=True, kw_only=True)
class BookingChange:
    """A change to a booking's times or texts, not its GPUs. A field that is None is unchanged."""

    start: datetime | None = None
    """A new start for an upcoming booking, which keeps its length unless that changes too."""
    duration: timedelta | None = None
    end: datetime | None = None
    extend_by: timedelta | None = None
    title: str | None = None
    """A new title. An empty text removes the title."""
    description: str | None = None

    def __post_init__(self) -> None:
        check_title_and_description(self.title, self.description)
        _check_timing(self.start, self.duration, self.end)
        _check_timing(None, self.extend_by, None)
        if sum(part is not None for part in (self.duration, self.end, self.extend_by)) > 1:
            raise InputError("Give only one of a duration, an end and an extension.")


@dataclass(frozen=True, kw_only=True)
class EditOptions:
    """The options that any change to a booking accepts."""

    version: int | None = None
    """The change is refused unless the booking is at this version."""
    reason: str | None = None
    """The reason for the change, for the audit log and for the notice to the holder."""
    spare_jobs: bool = False
    """Whether to refuse the change if it would end or shorten a job in the booking."""

    def __post_init__(self) -> None:
        check_text(self.reason, "reason", MAX_TITLE_LENGTH)


class NoRoomError(RefusedError):
    """The GPUs are not available at the requested time, but may be later.

    Args:
        message: What could not be booked, and why.
        remedy: What the user can do about it.
        fits_at: The first start at which the request fits, if that is known.

    Attributes:
        fits_at: The first start at which the request fits. It is None if that depends on GPUs that
            are busy or could not be read.
    """

    def __init__(
        self, message: str, *, remedy: str | None = None, fits_at: datetime | None = None
    ) -> None:
        super().__init__(message, remedy=remedy)
        self.fits_at = fits_at


@dataclass(frozen=True, kw_only=True)
class CalendarName:
    """Where a calendar is, in a form that is safe to show."""

    location: str
    """A path, or a URL without its password."""
    private: bool
    """Whether only its owner can see the calendar."""


@dataclass(frozen=True, kw_only=True)
class Overview:
    """The current availability of the GPUs, with the asking user's bookings."""

    gpus: tuple[Availability, ...]
    unread: dict[str, str]
    """The error of each node that could not be read, by name."""
    bookings: tuple[Booking, ...]
    """The asking user's active and upcoming bookings."""
    as_of: datetime
    stale: dict[str, datetime] = field(default_factory=dict)
    """The time of the watcher's last reading of each unread node that has one, by name."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The result of a change to users, groups or rules."""

    applied: bool
    """Whether the change was made. If not, call again with the ids of `cancels` as `cancel`."""
    cancels: tuple[Booking, ...] = ()
    """The bookings that grants no longer cover completely after the change."""
    cuts: tuple[Cut, ...] = ()
    """What each of those bookings loses."""
    version: int | None = None
    """The new version of what was saved."""


@dataclass(frozen=True, kw_only=True)
class MaintenanceImpact:
    """A maintenance period, and its effect on existing bookings."""

    maintenance: Maintenance
    hits: tuple[Booking, ...]
    """The active and upcoming bookings that hold one of its GPUs during the maintenance."""
    applied: bool = True
    """Whether it was stored. It is not in a dry run, or if it would cancel more than agreed."""
    cuts: tuple[Cut, ...] = ()
    """What each booking in `hits` loses, if `cancel` was given."""
    version: int = 1
    """The version of the maintenance."""


def check_title_and_description(title: str | None, description: str | None) -> None:
    """Raise `InputError` if a title or a description is too long or is not valid text."""
    check_text(title, "title", MAX_TITLE_LENGTH)
    check_text(description, "description", MAX_DESCRIPTION_LENGTH)


def _check_timing(start: datetime | None, duration: timedelta | None, end: datetime | None) -> None:
    check_period(start, end, "booking")
    if duration is not None:
        check_duration(duration)


def check_duration(duration: timedelta) -> None:
    """Raise `InputError` if a duration is under a second, or too long to be valid."""
    if duration < MIN_DURATION:
        raise InputError("A booking lasts at least one second.")
    parse_duration(duration)


def parse_booking_id(text: str) -> int:
    """Parse `12` or `booking:12` into a booking's number."""
    if not (match := re.fullmatch(r"(?:booking:)?([0-9]{1,30})", text.strip())):
        remedy = "`hive reserve list` shows yours."
        if re.fullmatch(r"job:[0-9]{1,30}", job := text.strip()):
            remedy = f"`hive reserve show {job}` shows its booking, and `cancel {job}` ends it."
        raise InputError(f"'{text[:80]}' is not a booking's number.", remedy=remedy)
    return int(match[1])


def no_such_booking(booking_id: int) -> NotFoundError:
    """Return the error for a booking that does not exist."""
    return NotFoundError(
        f"There is no booking {booking_id}.", remedy="`hive reserve list --all` lists all bookings."
    )
