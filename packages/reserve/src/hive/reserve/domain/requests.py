"""What goes into the service and comes out of it. All of it can travel as JSON."""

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
"""The version of what does not exist. A change that names it can only add."""


@dataclass(frozen=True, kw_only=True)
class GpuRequest:
    """The GPUs that a booking or a job asks for: how many, of which kind, and when."""

    count: int | None
    """The number on each node. None is all that `on` selects, or that a job's booking has."""
    nodes: int = 1
    start: datetime | None = None
    """None is now for a booking, and as soon as there is room for a job."""
    duration: timedelta | None = None
    """A job inside a booking may leave it out, and then lasts as long as the booking."""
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
    """Selectors. With none at all, the whole inventory may be used."""
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BookingRequest(NodeSelectors, GpuRequest):
    """`count` GPUs on each of `nodes` nodes, for a `duration` or until an `end`."""

    end: datetime | None = None
    earliest: bool = False
    """Whether to take the first window from `start` on in which it fits."""
    title: str | None = None
    description: str | None = None
    holder: str | None = None
    """Whom an admin books for."""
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
            raise InputError("The earliest window needs a duration, not an end.")
        if self.count is None and (not self.on or self.nodes != 1):
            raise InputError("Say how many GPUs to book, or name exactly which.")


@dataclass(frozen=True, kw_only=True)
class BookingChange:
    """What to change about a booking, which keeps its GPUs. None leaves a thing as it is."""

    start: datetime | None = None
    """Moves an upcoming booking, which keeps its length unless that is changed too."""
    duration: timedelta | None = None
    end: datetime | None = None
    extend_by: timedelta | None = None
    title: str | None = None
    """An empty one removes it."""
    description: str | None = None

    def __post_init__(self) -> None:
        check_title_and_description(self.title, self.description)
        _check_timing(self.start, self.duration, self.end)
        _check_timing(None, self.extend_by, None)
        if sum(part is not None for part in (self.duration, self.end, self.extend_by)) > 1:
            raise InputError("Give only one of a duration, an end and an extension.")


@dataclass(frozen=True, kw_only=True)
class EditOptions:
    """What every change to a booking can come with."""

    version: int | None = None
    """The change is refused unless the booking is at this version."""
    reason: str | None = None
    """Why it is made, for the audit log and for the notice to the holder."""
    spare_jobs: bool = False
    """Whether it is refused if it would end a job in the booking, or cut one short."""

    def __post_init__(self) -> None:
        check_text(self.reason, "reason", MAX_TITLE_LENGTH)


class NoRoomError(RefusedError):
    """It does not fit at the time asked for, but may later."""

    def __init__(
        self, message: str, *, remedy: str | None = None, fits_at: datetime | None = None
    ) -> None:
        super().__init__(message, remedy=remedy)
        self.fits_at = fits_at
        """The first start at which it fits. None if that depends on busy or unread GPUs."""


@dataclass(frozen=True, kw_only=True)
class CalendarName:
    location: str
    """A path, or a URL without its password."""
    private: bool
    """Whether nobody else can see it."""


@dataclass(frozen=True, kw_only=True)
class Overview:
    gpus: tuple[Availability, ...]
    unread: dict[str, str]
    """The error of each node that could not be read, by name."""
    bookings: tuple[Booking, ...]
    """The acting user's, active and upcoming."""
    as_of: datetime
    stale: dict[str, datetime] = field(default_factory=dict)
    """Of the unread nodes, those that the watcher has an old reading of, with its time."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of changing users, groups or rules."""

    applied: bool
    """If not, nothing has changed: call again with the ids of `cancels` as `cancel`."""
    cancels: tuple[Booking, ...] = ()
    """The bookings of which no grant covers some part after the change."""
    cuts: tuple[Cut, ...] = ()
    """What each of them loses."""
    version: int | None = None
    """The new version of what was saved."""


@dataclass(frozen=True, kw_only=True)
class MaintenanceImpact:
    maintenance: Maintenance
    hits: tuple[Booking, ...]
    """The active and upcoming bookings that hold one of its GPUs meanwhile."""
    applied: bool = True
    """If not, nothing has changed: it was a dry run, or would cancel more than was agreed."""
    cuts: tuple[Cut, ...] = ()
    """With `cancel`, what each of the hits loses."""
    version: int = 1
    """The version of the maintenance."""


def check_title_and_description(title: str | None, description: str | None) -> None:
    check_text(title, "title", MAX_TITLE_LENGTH)
    check_text(description, "description", MAX_DESCRIPTION_LENGTH)


def _check_timing(start: datetime | None, duration: timedelta | None, end: datetime | None) -> None:
    check_period(start, end, "booking")
    if duration is not None:
        check_duration(duration)


def check_duration(duration: timedelta) -> None:
    if duration < MIN_DURATION:
        raise InputError("A booking lasts at least one second.")
    parse_duration(duration)


def parse_booking_id(text: str) -> int:
    """Read `12` or `booking:12`."""
    if not (found := re.fullmatch(r"(?:booking:)?([0-9]{1,30})", text.strip())):
        remedy = "`hive reserve list` shows yours."
        if re.fullmatch(r"job:[0-9]{1,30}", job := text.strip()):
            remedy = f"`hive reserve show {job}` shows its booking, and `cancel {job}` ends it."
        raise InputError(f"'{text[:80]}' is not a booking's number.", remedy=remedy)
    return int(found[1])


def no_such_booking(booking_id: int) -> NotFoundError:
    return NotFoundError(
        f"There is no booking {booking_id}.", remedy="`hive reserve list --all` shows every one."
    )
