"""Validation of names, texts, times, sizes and server addresses."""

import ipaddress
import math
import re
from datetime import UTC, datetime
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from hive.core import InputError, did_you_mean, parse_size

MAX_NAME_LENGTH = 100
MAX_TITLE_LENGTH = 200
MAX_DESCRIPTION_LENGTH = 2000
MAX_COUNT = 1_000_000

_FIRST_TIME = datetime(1971, 1, 1, tzinfo=UTC)
_LAST_TIME = datetime(9000, 1, 1, tzinfo=UTC)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
# This allows the Unix names that LDAP and Active Directory give: `j.doe@lab`, `LAB\\jo`, `host$`.
_USER_NAME = re.compile(r"[^\s:,/-][^\s:,/]*")


def check_text(text: str | None, what: str, limit: int) -> None:
    """Raise `InputError` if a text is over `limit` characters, or has NUL or invalid bytes."""
    if len(text or "") > limit:
        raise InputError(f"The {what} is longer than the limit of {limit:,} characters.")
    if _NOT_TEXT.search(text or ""):
        raise InputError(f"The {what} has bytes that are not text.", remedy="Type it as UTF-8.")


def check_name(name: str, kind: str) -> None:
    """Raise `InputError` unless a name is printable, with no space at either end."""
    check_text(name, f"{kind}'s name", MAX_NAME_LENGTH)
    if not name or name != name.strip() or not name.isprintable():
        raise InputError(
            f"{name!r} cannot be a {kind}'s name.",
            remedy="Use printable characters, with no space at either end.",
        )


def check_user_name(name: str) -> None:
    """Raise `InputError` unless the name could be that of a Unix account."""
    check_name(name, "user")
    if not _USER_NAME.fullmatch(name):
        raise InputError(
            f"'{name}' cannot be a user's name.",
            remedy="Use their Unix name: no spaces, ':', ',' or '/', and no '-' in front.",
        )


def check_times(*times: datetime | None) -> None:
    """Raise `InputError` if a time has no zone, or is outside the years 1971 to 8999."""
    for when in filter(None, times):
        if not isinstance(when, datetime) or when.utcoffset() is None:
            raise InputError(f"'{when}' is not a time with a zone.")
        if not _FIRST_TIME <= when < _LAST_TIME:
            raise InputError(f"The year {when.year} is outside the limits of 1971 and 8999.")


def check_period(start: datetime | None, end: datetime | None, what: str) -> None:
    """Raise `InputError` if either time is invalid, or the end is not after the start."""
    check_times(start, end)
    if start and end and end.timestamp() <= start.timestamp():
        raise InputError(f"The {what} would not end after it starts.")


def check_count(count: int | None, what: str, *, least: int = 1, most: int = MAX_COUNT) -> None:
    """Raise `InputError` unless the count is None or a whole number from `least` to `most`."""
    if count is None:
        return
    if isinstance(count, bool) or not isinstance(count, int) or not least <= count <= most:
        raise InputError(
            f"{count!r} cannot be the number of {what}.",
            remedy=f"Give a whole number from {least} to {most:,}.",
        )


def check_zone(name: str) -> None:
    """Raise `InputError`, with a suggestion, unless the name is that of a time zone."""
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"'{name[:80]}' is not a time zone.",
            remedy=did_you_mean(name[:80], available_timezones())
            or "Name one such as Europe/Warsaw or UTC.",
        ) from None


def parse_memory(value: str | int) -> int:
    """Parse a size into MiB. An integer is taken to be in MiB already."""
    return math.ceil(parse_size(f"{value}M" if isinstance(value, int) else str(value)) / 1024**2)


_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w.:-]+")


def server_url(text: str) -> str:
    """Return a server's address in its canonical form, or raise `ValueError`.

    A bare host means HTTPS, and the address of a page of the web app means its server.
    """
    text = text.strip()
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        port, host = parts.port, parts.hostname or ""
    except ValueError:
        raise ValueError("its host or port cannot be read") from None
    if parts.scheme not in _DEFAULT_PORTS or not _HOST.fullmatch(host):
        raise ValueError("it should be an address such as https://hive.lab.example")
    if "@" in parts.netloc or parts.query or not text.isprintable() or " " in parts.path:
        raise ValueError("it should have no user, password, query or space")
    host = f"[{host}]" if ":" in host else host
    suffix = "" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}"
    return f"{parts.scheme}://{host}{suffix}{parts.path.rstrip('/')}"


def host_of(url: str) -> str:
    """Return the host name in a URL, or an empty text if it has none."""
    return urlsplit(url).hostname or ""


def is_loopback(host: str) -> bool:
    """Return whether the host is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
