"""Durations, sizes and times, as people type and read them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta, tzinfo

from hive.core.errors import InputError

_zone = ContextVar[tzinfo | None]("zone", default=None)

_LONGEST = timedelta(days=3650)
_SECONDS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_PART = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?([a-z]+) ?"


def parse_duration(value: str | timedelta) -> timedelta:
    """Read `90m`, `1h30m`, `1.5 hours` or `2d`: above zero, and ten years at most."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else _seconds(str(value))
    if seconds < 0.001:
        raise InputError(f"The duration '{value}' is not above zero.")
    if seconds > _LONGEST.total_seconds():
        raise InputError(f"The duration '{value}' is longer than the limit of ten years.")
    return timedelta(seconds=seconds)


def _seconds(text: str) -> float:
    words = " ".join(text.lower().split())
    parts = re.findall(_PART, words) if re.fullmatch(f"(?:{_PART})+", words) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts):
        raise InputError(
            f"'{text}' is not a duration.",
            remedy="Give a number and a unit, such as 45s, 90m, 1h30m or 2d.",
        )
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def format_duration(duration: timedelta) -> str:
    """The two largest units, in the form that `parse_duration` reads: `1h30m`."""
    if timedelta(0) < duration < timedelta(seconds=1):
        return f"{duration.total_seconds() * 1000:.0f}ms"
    left = max(round(duration.total_seconds()), 0)
    parts: list[str] = []
    for unit in "dhms":
        count, left = divmod(left, int(_SECONDS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def format_memory(mib: float) -> str:
    """`512 MiB`, `79.6 GiB` or `1.8 TiB`."""
    if mib < 1024:
        return f"{mib:.0f} MiB"
    size, unit = (mib / 1024, "GiB") if mib < 1024**2 else (mib / 1024**2, "TiB")
    return f"{size:.1f}".removesuffix(".0") + f" {unit}"


def format_money(dollars: float) -> str:
    """`$1,204.50`, or `$0.042` below ten cents."""
    return f"${dollars:,.3f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"


def format_time(moment: datetime) -> str:
    """Local time to the minute, with the date unless it is today."""
    local = moment.astimezone(_zone.get())
    today = datetime.now().astimezone(_zone.get()).date()
    return local.strftime("%H:%M" if local.date() == today else "%Y-%m-%d %H:%M")


@contextmanager
def times_shown_in(zone: tzinfo | None) -> Iterator[None]:
    """For a server, whose user's local time is not its own. It holds for this task alone."""
    before = _zone.set(zone)
    try:
        yield
    finally:
        _zone.reset(before)
