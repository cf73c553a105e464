"""What goes into the service and comes out of it. All of it can travel as JSON."""

import re
from dataclasses import dataclass
from datetime import timedelta

from hive.core import InputError
from hive.reserve.domain.availability import Availability
from hive.reserve.domain.bookings import Booking

MAX_TITLE_LENGTH = 200
MIN_DURATION = timedelta(seconds=1)


@dataclass(frozen=True, kw_only=True)
class Request:
    """`count` GPUs of one node, from now."""

    count: int
    duration: timedelta
    on: tuple[str, ...] = ()
    """Selectors. None at all means the whole inventory."""
    exclude: tuple[str, ...] = ()
    title: str | None = None
    prefer_node: str | None = None
    """The id of a node to choose if it has room."""
    leased: bool = False
    """Whether the booking ends by itself unless it keeps being renewed."""

    def __post_init__(self) -> None:
        if isinstance(self.count, bool) or not isinstance(self.count, int) or self.count < 1:
            raise InputError(f"Cannot book {self.count!r} GPUs.", remedy="Ask for 1 or more.")
        if self.duration < MIN_DURATION:
            raise InputError("A booking lasts at least one second.")
        if len(self.title or "") > MAX_TITLE_LENGTH:
            raise InputError(
                f"The title is longer than the limit of {MAX_TITLE_LENGTH} characters."
            )
        if re.search("[\0\ud800-\udfff]", self.title or ""):
            raise InputError("The title has bytes that are not text.", remedy="Type it as UTF-8.")


@dataclass(frozen=True, kw_only=True)
class CalendarName:
    location: str
    private: bool
    """Whether nobody else can see it."""


@dataclass(frozen=True, kw_only=True)
class Overview:
    gpus: tuple[Availability, ...]
    unread: dict[str, str]
    """The error of each node that could not be read, by name."""
    bookings: tuple[Booking, ...]
    """The acting user's, active and upcoming."""


def parse_booking_id(text: str) -> int:
    """Read `12` or `booking:12`."""
    if not (found := re.fullmatch(r"(?:booking:)?([0-9]{1,30})", text.strip())):
        raise InputError(
            f"'{text[:80]}' is not a booking's number.", remedy="`hive reserve list` shows yours."
        )
    return int(found[1])


def no_such_booking(booking_id: int) -> InputError:
    return InputError(
        f"There is no booking {booking_id}.", remedy="`hive reserve list --all` shows every one."
    )
