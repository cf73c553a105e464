"""Converts the library's arguments, which are typed values or text as the commands take it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from hive.core import parse_duration
from hive.reserve.client.clock import read_time

Time = str | datetime
Duration = str | timedelta
Selectors = str | Sequence[str]


def as_selectors(value: Selectors | None) -> tuple[str, ...]:
    """Convert one selector, several, or None to a tuple."""
    return (value,) if isinstance(value, str) else tuple(value or ())


def as_time(value: Time | None, *, after: datetime | None = None) -> datetime | None:
    """Convert text or a datetime to a datetime with a zone. None stays None."""
    return None if value is None else read_time(value, after=after)


def as_duration(value: Duration | None) -> timedelta | None:
    """Convert text such as `1h30m`, or a timedelta, to a timedelta. None stays None."""
    return None if value is None else parse_duration(value)
