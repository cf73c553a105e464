"""Durations, sizes and times, as people type and read them."""

import math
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
_PREFIXES = ("", "k", "m", "g", "t")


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


def parse_size(text: str) -> int:
    """Read `40G`, `1.5 GB` or `512MiB` as bytes. GB is GiB, as it is on a GPU's box."""
    found = re.fullmatch(
        r"([0-9]{1,15}(?:\.[0-9]{1,12})?)\s*(?:([kmgt])i?b?|b)", text.strip().lower()
    )
    size = math.ceil(float(found[1]) * 1024 ** _PREFIXES.index(found[2] or "")) if found else 0
    if not 0 < size <= 1024**5:
        raise InputError(
            f"'{text[:80]}' is not a size.",
            remedy="Give a number above zero and a unit, such as 40G or 512M.",
        )
    return size


def format_size(size: float) -> str:
    """Bytes as `900 B`, `1.5 KiB` or `79.6 GiB`."""
    for power in (4, 3, 2, 1):
        if abs(size) >= 1024**power:
            number = f"{size / 1024**power:.1f}".removesuffix(".0")
            return f"{number} {_PREFIXES[power].upper()}iB"
    return f"{size:.0f} B"


def format_memory(mib: float) -> str:
    """A reading, which is in whole MiB: `0 MiB`, `512 MiB` or `79.6 GiB`."""
    return f"{mib:.0f} MiB" if mib < 1024 else format_size(mib * 1024**2)


def format_money(dollars: float) -> str:
    """`$1,204.50`, or `$0.042` below ten cents."""
    return f"${dollars:,.3f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"


def format_time(moment: datetime) -> str:
    """Local time to the minute, with the date unless it is today."""
    local = moment.astimezone(_zone.get())
    today = datetime.now().astimezone(_zone.get()).date()
    return local.strftime("%H:%M" if local.date() == today else "%Y-%m-%d %H:%M")


@contextmanager
def display_timezone(zone: tzinfo | None) -> Iterator[None]:
    """For a server, whose user's local time is not its own. It holds for this task alone."""
    before = _zone.set(zone)
    try:
        yield
    finally:
        _zone.reset(before)
