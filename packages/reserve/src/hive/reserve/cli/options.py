"""Flags that several commands share, and their way to typed values."""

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
    return typer.Option(*flags.split(), metavar=metavar, help=summary)


def argument(metavar: str, summary: str) -> Any:
    return typer.Argument(metavar=metavar, help=summary)


BookingId = Annotated[str, argument("ID", "The booking's number, or booking:12.")]
BookingOrJob = Annotated[str, argument("ID", "A booking, as 12 or booking:12, or a job, as job:7.")]
For = Annotated[str | None, option("--for", "DURATION", "Such as 90m, 1h30m or 2d.")]
At = Annotated[str | None, option("--at", "TIME", 'The start: 9am, "fri 14:00", or ISO 8601.')]
Until = Annotated[str | None, option("--until", "TIME", "The end, in place of --for.")]
Earliest = Annotated[bool, option("--earliest", None, "Take the first window in which it fits.")]
Model = Annotated[str | None, option("--gpu-model", "TEXT", 'Such as a100 or "rtx 4090".')]
Memory = Annotated[str | None, option("--min-memory", "SIZE", "Of each GPU, such as 40G.")]
Description = Annotated[str | None, option("--description", "TEXT", "More than a title holds.")]
IfVersion = Annotated[
    int | None,
    typer.Option(
        "--if-version",
        metavar="NUMBER",
        min=0,
        help="Refuse unless it still has this version in --json.",
    ),
]
Reason = Annotated[str | None, option("--reason", "TEXT", "Why, for the notice to its holder.")]
Unfolded = Annotated[bool, option("--all -a", None, "Give every GPU a row, however many.")]


@dataclass(frozen=True, kw_only=True)
class BookingFlags:
    """The flags that say what to book."""

    duration: For = None
    at: At = None
    until: Until = None
    earliest: Earliest = False
    wait: Annotated[bool, option("--wait", None, "Book that window, and wait for it.")] = False
    nodes: Annotated[int, option("--nodes", "COUNT", "Book N GPUs on each of so many.")] = 1
    model: Model = None
    min_memory: Memory = None
    on: On = None
    exclude: Except = None
    title: Annotated[str | None, option("--title", "TEXT", "What it is for.")] = None
    description: Description = None

    def request(self, count: int | None) -> BookingRequest:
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
    if duration is not None and until is not None:
        raise InputError("--for and --until both set the end.", remedy="Give one of them.")


def duration_from(text: str | None) -> timedelta | None:
    return None if text is None else parse_duration(text)


def time_from(text: str | None) -> datetime | None:
    return None if text is None else read_time(text)


def end_from(text: str | None, start: datetime | None) -> datetime | None:
    return None if text is None else read_time(text, after=start or read_time("now"))


Since = Annotated[str, typer.Option(metavar="TIME", help="From then on: 7d, mon or 2030-05-01.")]

UntilNow = Annotated[str | None, option("--until", "TIME", "By default, now.")]
