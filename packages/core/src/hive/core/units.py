"""Parses and formats durations, sizes, money and times."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta, tzinfo

from hive.core.errors import InputError

_zone = ContextVar[tzinfo | None]("zone", default=None)

_MAX_DURATION = timedelta(days=3650)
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
    """Parse a duration such as `90m`, `1h30m`, `1.5 hours` or `2d`.

    Args:
        value: The text to parse, or a duration that only needs its range checked.

    Returns:
        The duration.

    Raises:
        InputError: The value is not a duration, is not above zero, or is over ten years.
    """
    seconds = value.total_seconds() if isinstance(value, timedelta) else _seconds(str(value))
    if seconds < 0.001:
        raise InputError(f"The duration '{value}' is not above zero.")
    if seconds > _MAX_DURATION.total_seconds():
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
    """Format a duration in its two largest units, such as `1h30m`.

    Args:
        duration: The duration. A negative one is shown as `0s`.

    Returns:
        Text in the form that `parse_duration` reads.
    """
    if timedelta(0) < duration < timedelta(seconds=1):
        return f"{duration.total_seconds() * 1000:.0f}ms"
    remaining = max(round(duration.total_seconds()), 0)
    parts: list[str] = []
    for unit in "dhms":
        count, remaining = divmod(remaining, int(_SECONDS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def parse_size(text: str) -> int:
    """Parse a size such as `40G`, `1.5 GB` or `512MiB`.

    Args:
        text: A number and a unit. GB means GiB, as it does in a GPU's specification.

    Returns:
        The size in bytes.

    Raises:
        InputError: The text is not a size above zero and at most 1 PiB.
    """
    match = re.fullmatch(
        r"([0-9]{1,15}(?:\.[0-9]{1,12})?)\s*(?:([kmgt])i?b?|b)", text.strip().lower()
    )
    size = math.ceil(float(match[1]) * 1024 ** _PREFIXES.index(match[2] or "")) if match else 0
    if not 0 < size <= 1024**5:
        raise InputError(
            f"'{text[:80]}' is not a size.",
            remedy="Give a number above zero and a unit, such as 40G or 512M.",
        )
    return size


def format_size(size: float) -> str:
    """Format a number of bytes in binary units.

    Args:
        size: The number of bytes.

    Returns:
        Text such as `900 B`, `1.5 KiB` or `79.6 GiB`.
    """
    for power in (4, 3, 2, 1):
        if abs(size) >= 1024**power:
            number = f"{size / 1024**power:.1f}".removesuffix(".0")
            return f"{number} {_PREFIXES[power].upper()}iB"
    return f"{size:.0f} B"


def format_memory(mib: float) -> str:
    """Format a memory reading, with MiB as the smallest unit.

    Args:
        mib: The amount in MiB.

    Returns:
        Text such as `0 MiB`, `512 MiB` or `79.6 GiB`.
    """
    return f"{mib:.0f} MiB" if mib < 1024 else format_size(mib * 1024**2)


def format_money(dollars: float) -> str:
    """Format an amount of US dollars.

    Args:
        dollars: The amount.

    Returns:
        Text such as `$1,204.50`, or `$0.042` for an amount below ten cents.
    """
    return f"${dollars:,.3f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"


def format_time(moment: datetime) -> str:
    """Format a time to the minute, in the local zone or that of `display_timezone`.

    Args:
        moment: The time to show.

    Returns:
        Text such as `14:30`, with the date in front unless it is today.
    """
    local = moment.astimezone(_zone.get())
    today = datetime.now().astimezone(_zone.get()).date()
    return local.strftime("%H:%M" if local.date() == today else "%Y-%m-%d %H:%M")


@contextmanager
def display_timezone(zone: tzinfo | None) -> Iterator[None]:
    """Make `format_time` use another time zone inside the block, for the current task only.

    A server uses this to show times in its user's zone.

    Args:
        zone: The time zone, or None for this machine's.

    Yields:
        Nothing.
    """
    token = _zone.set(zone)
    try:
        yield
    finally:
        _zone.reset(token)
