"""Reads the files that have one host on each line: those of Open MPI, MPICH, pssh and pdsh."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hive.core.errors import InputError, did_you_mean
from hive.core.inventory.importers.entry import HostEntry, validated_setting
from hive.core.inventory.loader import LOCAL

log = logging.getLogger("hive")

Dialect = Literal["mpich", "pssh"]
"""The two disagree on `host:N`, which is a number of slots to MPICH and a port to pssh."""

_SETTINGS = {"user": "user", "username": "user", "port": "port", "ifhn": "peer_address"}
# These keys place MPI ranks. They are ignored, because the probe finds a node's devices.
_PLACEMENT_KEYS = (
    *("slots", "count", "cpu", "binding"),
    *("max_slots", "max-slots", "slots_max", "slots-max", "max_count", "max-count"),
    *("count_max", "count-max", "max_cpu", "max-cpu", "cpu_max", "cpu-max"),
)
_LOGIN = re.compile(
    r"(?P<uri>ssh://)?(?:(?P<user>[^:,]+)@)?"
    r"(?:\[(?P<bracketed>[^\]]*:[^\]]*)\]|(?P<host>[^:@]+)|(?P<ipv6>[^:@]*:[^:@]*:[^@]*))"
    r"(?::(?P<number>[0-9]{1,9}))?"
)
_SSH_PORT, _FIRST_UNPRIVILEGED_PORT = 22, 1024
# The usual numbers of cores in an MPICH file. 80 is missing, since SSH is often moved there.
_CORE_COUNTS = (24, 28, 32, 36, 40, 48, 56, 64, 72, 96, 112, 128, 144, 192, 256)


class _Line(NamedTuple):
    user: str | None
    host: str
    number: int | None
    """What follows the colon, unless the line's own syntax shows it to be a port."""
    port: int | None
    other_words: list[str]
    location: str


def read_hostfile(path: Path, text: str, dialect: Dialect | None = None) -> Iterator[HostEntry]:
    """Yield the hosts of a hostfile. Without a dialect, infer it from the `HOST:N` numbers."""
    lines = list(_lines(path, text))
    dialect = dialect or _dialect(path, [line for line in lines if line.number is not None])
    for line in lines:
        settings = _settings(line, dialect)
        host = LOCAL if line.host == "localhost" and not settings else line.host
        yield HostEntry(host, settings, line.location)


def _lines(path: Path, text: str) -> Iterator[_Line]:
    for count, line in enumerate(text.split("\n"), start=1):
        if not (words := "=".join(map(str.strip, line.partition("#")[0].split("="))).split()):
            continue
        location = f"{path} line {count}"
        if not (login := _LOGIN.fullmatch(words[0])):
            raise InputError(f"{location}: the first word is not [USER@]HOST[:NUMBER].")
        host = login["bracketed"] or login["host"] or login["ipv6"]
        number = int(login["number"]) if login["number"] else None
        number, port = (None, number) if login["uri"] or login["bracketed"] else (number, None)
        yield _Line(login["user"], host, number, port, words[1:], location)


def _dialect(path: Path, lines: list[_Line]) -> Dialect | None:
    """Return the dialect that all of these lines show, or refuse to guess."""
    if not lines:
        return None
    first = _evident_dialect(lines[0])
    for line in lines:
        if first is None or _evident_dialect(line) != first:
            raise InputError(
                f"{line.location}: {line.number} in '{line.host}:{line.number}' could be a port or "
                "a number of slots.",
                remedy="Add `--format pssh` if the file has ports, or `--format mpich` for slots.",
            )
    if first == "mpich":
        log.warning("The numbers in %s are read as slots. For ports, add `--format pssh`.", path)
    return first


def _evident_dialect(line: _Line) -> Dialect | None:
    """Return the only dialect in which the line's number makes sense, or None if both do."""
    number = line.number or 0
    keys = {word.partition("=")[0].lower() for word in line.other_words}
    if number == _SSH_PORT or number >= _FIRST_UNPRIVILEGED_PORT:
        return "pssh"
    if number < _SSH_PORT or keys & {"port", "ifhn", "binding"}:
        return "mpich"
    # MPICH itself has neither `USER@` nor a second count, so with those it may well be a port.
    return "mpich" if number in _CORE_COUNTS and not line.user and keys <= {"user"} else None


def _settings(line: _Line, dialect: Dialect | None) -> dict[str, Any]:
    port = line.number if dialect == "pssh" and line.number is not None else line.port
    pairs: list[tuple[str, object]] = [("user", line.user), ("port", port)]
    for word in line.other_words:
        key, equals, value = word.partition("=")
        if equals:
            pairs.append((key.lower(), value))
        elif dialect == "pssh" and len(line.other_words) == 1:
            pairs.append(("user", word))
        else:
            raise InputError(
                f"{line.location}: '{word}' is not KEY=VALUE.",
                remedy="A hostfile has one host on each line, such as `gpu01 slots=4`. "
                "For lines of `HOST USER`, add `--format pssh`.",
            )
    settings: dict[str, Any] = {}
    for key, given in pairs:
        if given is None or key in _PLACEMENT_KEYS:
            continue
        if key not in _SETTINGS:
            raise InputError(
                f"{line.location}: unknown key '{key}'.",
                remedy=did_you_mean(key, [*_SETTINGS, *_PLACEMENT_KEYS])
                or f"The valid keys are {', '.join(_SETTINGS)}, slots and max_slots.",
            )
        setting = _SETTINGS[key]
        parsed = validated_setting(setting, given, key=key, location=line.location)
        if settings.setdefault(setting, parsed) != parsed:
            raise InputError(f"{line.location}: '{key}' is both {settings[setting]} and {parsed}.")
    return settings
