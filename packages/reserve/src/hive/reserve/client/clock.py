"""Typed times, read by this machine's clock and in its zone."""

import os
import warnings
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

import tzlocal

from hive.core import InputError
from hive.reserve.domain.times import parse_past_time, parse_time


def read_time(value: str | datetime, *, after: datetime | None = None) -> datetime:
    if isinstance(value, datetime) and value.tzinfo:
        return parse_time(value, now=value, zone=UTC)
    return parse_time(value, now=datetime.now(UTC), zone=local_zone(), after=after)


def read_past_time(value: str | datetime) -> datetime:
    return parse_past_time(value, now=datetime.now(UTC), zone=local_zone())


def local_zone() -> tzinfo:
    try:
        # It warns of config files that disagree, and then follows the one that counts.
        with warnings.catch_warnings(action="ignore"):
            return tzlocal.reload_localzone()
    except (LookupError, ValueError, OSError):
        setting = f"TZ={os.environ['TZ']}" if "TZ" in os.environ else "This machine's setting"
        raise InputError(
            f"{setting} does not name a time zone.", remedy="Set TZ to one like Europe/Warsaw."
        ) from None


def local_zone_name() -> str | None:
    """None where the machine has the rules of a zone but not its name."""
    zone = local_zone()
    if isinstance(zone, ZoneInfo):
        return None if zone.key in (None, "local") else zone.key
    return "UTC"
