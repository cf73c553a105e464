"""Flags that several commands share, and the parsers that turn them into typed values."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any

import typer

from hive.core import InputError, parse_duration
from hive.core.cli import Except, On
from hive.reserve.client.clock import read_time
from hive.reserve.domain.requests import BookingChange, BookingRequest
from hive.reserve.domain.validation import parse_memory


def option(flags: str, metavar: str | None, summary: str) -> Any:
    """Declare an option. `flags` holds its spellings, separated by spaces."""
    return typer.Option(*flags.split(), metavar=metavar, help=summary)


def argument(metavar: str, summary: str) -> Any:
    """Declare a positional argument with its placeholder and help text."""
    return typer.Argument(metavar=metavar, help=summary)


BookingId = Annotated[str, argument("ID", "The booking, written as 12 or booking:12.")]
BookingOrJob = Annotated[str, argument("ID", "A booking, as 12 or booking:12, or a job, as job:7.")]
For = Annotated[
    str | None, option("--for", "DURATION", "How long it lasts, such as 90m, 1h30m or 2d.")
]
At = Annotated[
    str | None,
    option("--at", "TIME", 'When it starts, such as 9am, "fri 14:00" or an ISO 8601 time.'),
]
Until = Annotated[str | None, option("--until", "TIME", "When it ends. Use this instead of --for.")]
Earliest = Annotated[
    bool, option("--earliest", None, "Book the earliest time at which the GPUs are free.")
]
Model = Annotated[
    str | None,
    option("--gpu-model", "TEXT", 'Use only GPUs of this model, such as a100 or "rtx 4090".'),
]
Memory = Annotated[
    str | None,
    option("--min-memory", "SIZE", "The least memory that each GPU must have, such as 40G."),
]
Description = Annotated[
    str | None, option("--description", "TEXT", "A longer description of the booking.")
]
IfVersion = Annotated[
    int | None,
    typer.Option(
        "--if-version",
        metavar="NUMBER",
        min=0,
        help="Make the change only if the version that --json shows is still this one.",
    ),
]
Reason = Annotated[
    str | None,
    option("--reason", "TEXT", "The reason to give in the notice to the booking's holder."),
]
Unfolded = Annotated[
    bool, option("--all -a", None, "Show a row for every GPU, however many there are.")
]


@dataclass(frozen=True, kw_only=True)
class BookingFlags:
    """The flags that say what to book."""

    duration: For = None
    at: At = None
    until: Until = None
    earliest: Earliest = False
    wait: Annotated[
        bool, option("--wait", None, "Book the earliest free time, and wait until it starts.")
    ] = False
    nodes: Annotated[
        int, option("--nodes", "COUNT", "The number of nodes. The booking gets N GPUs on each.")
    ] = 1
    model: Model = None
    min_memory: Memory = None
    on: On = None
    exclude: Except = None
    title: Annotated[
        str | None, option("--title", "TEXT", "A short title that says what the booking is for.")
    ] = None
    description: Description = None

    def request(self, count: int | None) -> BookingRequest:
        """Check the flags, and return a request for `count` GPUs in the period that they give."""
        if self.duration is None and self.until is None:
            raise InputError("Say how long to book for.", remedy="Add --for 4h or --until 18:00.")
        check_one_end(self.duration, self.until)
        if self.until and (self.earliest or self.wait):
            flag = "--earliest" if self.earliest else "--wait"
            raise InputError(f"{flag} needs --for, since the start is not known yet.")
        start = time_from(self.at)
        change = BookingChange(
            start=start, duration=duration_from(self.duration), end=end_from(self.until, start)
        )
        return self.request_for(count, change)

    def request_for(self, count: int | None, period: BookingChange) -> BookingRequest:
        """Return a request for `count` GPUs in `period`, ignoring the flags that set times."""
        return BookingRequest(
            count=count,
            nodes=self.nodes,
            start=period.start,
            duration=period.duration,
            end=period.end,
            earliest=self.earliest,
            on=tuple(self.on or ()),
            exclude=tuple(self.exclude or ()),
            model=self.model,
            min_memory_mib=None if self.min_memory is None else parse_memory(self.min_memory),
            title=self.title,
            description=self.description,
        )


def check_one_end(duration: str | None, until: str | None) -> None:
    """Raise `InputError` if both --for and --until were given."""
    if duration is not None and until is not None:
        raise InputError("--for and --until both set the end.", remedy="Give one of them.")


def duration_from(text: str | None) -> timedelta | None:
    """Parse a duration flag, or return None if it was left out."""
    return None if text is None else parse_duration(text)


def time_from(text: str | None) -> datetime | None:
    """Parse a time flag, or return None if it was left out."""
    return None if text is None else read_time(text)


def end_from(text: str | None, start: datetime | None) -> datetime | None:
    """Parse an end time relative to `start` or to now, or return None if it was left out."""
    return None if text is None else read_time(text, after=start or read_time("now"))


Since = Annotated[
    str,
    typer.Option(metavar="TIME", help="The start of the period, such as 7d, mon or 2030-05-01."),
]

UntilNow = Annotated[
    str | None, option("--until", "TIME", "The end of the period. The default is now.")
]
