"""Reads TensorHive's hosts_config.ini."""

import configparser
import logging
from collections.abc import Iterator
from pathlib import Path

from hive.core.errors import InputError, did_you_mean
from hive.core.inventory.importers.entry import HostEntry, validated_setting

log = logging.getLogger("hive")

_PROXY_SECTION = "proxy_tunneling"
_HOST_KEYS = ("user", "port")
_PROXY_KEYS = ("enabled", "proxy_host", "proxy_user", "proxy_port")


def read_tensorhive_hosts(path: Path, text: str) -> Iterator[HostEntry]:
    """Yield the hosts of a hosts_config.ini, with its proxy as their jump host."""
    sections = _sections(path, text)
    jump = _jump(sections.pop(_PROXY_SECTION, {}), f"{path} [{_PROXY_SECTION}]")
    for host, values in sections.items():
        location = f"{path} [{host}]"
        if not values.get("user"):
            raise InputError(f"{location}: 'user' is missing, and TensorHive needs it.")
        given = (key for key in _HOST_KEYS if values.get(key))
        settings = {
            key: validated_setting(key, values[key], key=key, location=location) for key in given
        }
        yield HostEntry(host.strip(), settings | ({"jump": jump} if jump else {}), location)


def _sections(path: Path, text: str) -> dict[str, dict[str, str]]:
    """Return each section's values without their quotes, with those of [DEFAULT] filled in."""
    # [DEFAULT] is read as an ordinary section, so that each key is checked where it stands.
    parser = configparser.ConfigParser(
        strict=False, interpolation=None, inline_comment_prefixes=("#", ";"), default_section=""
    )
    try:
        # Indenting would make a line part of the value above, which nobody means in this file.
        parser.read_file(map(str.strip, text.split("\n")), str(path))
    except configparser.ParsingError as error:
        line = getattr(error, "lineno", None) or error.errors[0][0]
        raise InputError(f"{path} line {line} is not a [section] or a KEY = VALUE.") from None
    sections = {
        name: {key: value.strip("\"'") for key, value in parser[name].items()}
        for name in parser.sections()
    }
    for name, values in sections.items():
        _check_keys(name, values, f"{path} [{name}]")
    defaults = sections.pop("DEFAULT", {})
    return {name: defaults | values for name, values in sections.items()}


def _check_keys(section: str, values: dict[str, str], location: str) -> None:
    valid = {"DEFAULT": (*_HOST_KEYS, *_PROXY_KEYS), _PROXY_SECTION: _PROXY_KEYS}.get(
        section, _HOST_KEYS
    )
    for key in values:
        if key in valid:
            continue
        if key in _PROXY_KEYS[1:]:
            raise InputError(f"{location}: '{key}' belongs in the section [{_PROXY_SECTION}].")
        unknown = f"{location}: '{key}' is not imported, since TensorHive does not read it either."
        log.warning("%s", " ".join(filter(None, (unknown, did_you_mean(key, valid)))))


def _jump(values: dict[str, str], location: str) -> str | None:
    enabled = values.get("enabled", "no")
    if enabled.lower() not in configparser.ConfigParser.BOOLEAN_STATES:
        raise InputError(f"{location}: 'enabled' cannot be '{enabled}': it should be yes or no.")
    if not configparser.ConfigParser.BOOLEAN_STATES[enabled.lower()]:
        return None
    if not values.get("proxy_host"):
        raise InputError(f"{location}: 'proxy_host' is missing, though 'enabled' is {enabled}.")
    settings = {"proxy_user": "user", "proxy_host": "address", "proxy_port": "port"}
    user, host, port = (
        values.get(key) and validated_setting(setting, values[key], key=key, location=location)
        for key, setting in settings.items()
    )
    host = f"[{host}]" if ":" in str(host) else host
    return f"{user}@" * bool(user) + f"{host}:{port or 22}"
