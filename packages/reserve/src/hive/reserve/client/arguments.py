"""The library's arguments, which are typed values or text as the commands take it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from hive.core import parse_duration
from hive.reserve.client.clock import read_time

Time = str | datetime
Duration = str | timedelta
Selectors = str | Sequence[str]


def as_selectors(given: Selectors | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def as_time(given: Time | None, *, after: datetime | None = None) -> datetime | None:
    return None if given is None else read_time(given, after=after)


def as_duration(given: Duration | None) -> timedelta | None:
    return None if given is None else parse_duration(given)
