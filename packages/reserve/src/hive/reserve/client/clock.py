"""Parses the times that users type, with this machine's clock and time zone."""

import os
import warnings
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

import tzlocal

from hive.core import InputError
from hive.reserve.domain.times import parse_past_time, parse_time


def read_time(value: str | datetime, *, after: datetime | None = None) -> datetime:
    """Parse a time, taking one without a zone as local. A time of day comes after `after`."""
    if isinstance(value, datetime) and value.tzinfo:
        return parse_time(value, now=value, zone=UTC)
    return parse_time(value, now=datetime.now(UTC), zone=local_zone(), after=after)


def read_past_time(value: str | datetime) -> datetime:
    """Parse a time in the past, where a duration such as `30d` means that long ago."""
    return parse_past_time(value, now=datetime.now(UTC), zone=local_zone())


def local_zone() -> tzinfo:
    """Return this machine's time zone, or raise `InputError` if its setting is invalid."""
    try:
        # tzlocal warns if the system's zone files disagree, but still picks the right one.
        with warnings.catch_warnings(action="ignore"):
            return tzlocal.reload_localzone()
    except (LookupError, ValueError, OSError):
        setting = f"TZ={os.environ['TZ']}" if "TZ" in os.environ else "This machine's setting"
        raise InputError(
            f"{setting} does not name a time zone.", remedy="Set TZ to one like Europe/Warsaw."
        ) from None


def local_zone_name() -> str | None:
    """Return the name of the local time zone, or None if the machine has only its rules."""
    zone = local_zone()
    if isinstance(zone, ZoneInfo):
        return None if zone.key in (None, "local") else zone.key
    return "UTC"
