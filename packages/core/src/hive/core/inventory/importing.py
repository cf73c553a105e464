"""Reads the lists of hosts that other tools keep."""

import configparser
import enum
import ipaddress
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hive.core.config.layers import load_settings
from hive.core.config.sections import NodeSettings, SshSettings
from hive.core.config.validation import validate
from hive.core.errors import InputError
from hive.core.files import read_text
from hive.core.inventory.catalog import LOCAL, node_names
from hive.core.inventory.changes import Entries
from hive.core.inventory.ranges import MAX_NAMES

log = logging.getLogger("hive")

Host = tuple[str, dict[str, Any], str]
"""A name, its settings, and where it was found."""


class HostsFormat(enum.StrEnum):
    SSH = "ssh"
    HOSTFILE = "hostfile"
    TENSORHIVE = "tensorhive"


def read_hosts(path: Path, kind: str | None = None) -> Entries:
    """`kind` is "ssh", "hostfile" or "tensorhive". Without it, the content decides."""
    text = read_text(path)
    reader = {
        HostsFormat.SSH: _ssh_config,
        HostsFormat.HOSTFILE: _hostfile,
        HostsFormat.TENSORHIVE: _tensorhive,
    }[HostsFormat(kind or _guess(text))]
    entries: dict[str, dict[str, Any]] = {}
    for host, fields, where in reader(path, text):
        for name, table in _checked(host, fields, where):
            entries.setdefault(name, table)
        if len(entries) > MAX_NAMES:
            raise InputError(f"{path} has more hosts than the limit of {MAX_NAMES:,}.")
    if not entries:
        raise InputError(f"{path} names no hosts.")
    return entries


def _guess(text: str) -> HostsFormat:
    if re.search(r"(?m)^[^\S\n]*\[[^\]\n]+\][^\S\n]*([#;].*)?$", text):
        return HostsFormat.TENSORHIVE
    if re.search(r"(?im)^[^\S\n]*(host|match|include)([^\S\n]+|=)(?!slots)\S", text):
        return HostsFormat.SSH
    return HostsFormat.HOSTFILE


def _checked(host: str, fields: dict[str, Any], where: str) -> list[tuple[str, dict[str, Any]]]:
    given = {key: value for key, value in fields.items() if value not in (None, "")}
    if _is_ipv6(host):
        host, given = "ip6-" + host.replace(":", "-"), {"address": host, **given}
    elif host == "localhost" and not given:
        host = LOCAL
    table = validate(NodeSettings, given, source=where).model_dump(exclude_unset=True)
    try:
        return [(name, table) for name in node_names(host)]
    except InputError as error:
        raise InputError(f"{where}: {error.message}", remedy=error.remedy) from None


def _is_ipv6(text: str) -> bool:
    try:
        return ipaddress.ip_address(text).version == 6
    except ValueError:
        return False


def _hostfile(path: Path, text: str) -> Iterator[Host]:
    """Open MPI's `host slots=4` and MPICH's `host:4`. The probe finds the devices, so slots go."""
    for number, line in enumerate(text.split("\n"), start=1):
        if not (words := re.sub(r"\s*=\s*", "=", line.partition("#")[0]).split()):
            continue
        where = f"{path} line {number}"
        first, *rest = words
        if wrong := [word for word in rest if "=" not in word]:
            raise InputError(
                f"{where}: '{wrong[0]}' is not KEY=VALUE.",
                remedy="A hostfile has one host on each line, such as: gpu01 slots=4",
            )
        options = dict(word.split("=", 1) for word in rest)
        user, _, host = first.rpartition("@")
        host = host if _is_ipv6(host) else re.sub(r":[0-9]+$", "", host)
        user = user or options.get("username") or options.get("user", "")
        yield host, {"user": user, "port": options.get("port")}, where


def _tensorhive(path: Path, text: str) -> Iterator[Host]:
    parser = configparser.ConfigParser(
        strict=False, interpolation=None, inline_comment_prefixes=("#", ";")
    )
    try:
        # Indenting would make a line part of the value above, which nobody means in this file.
        parser.read_string("\n".join(line.strip() for line in text.split("\n")), str(path))
        jump = _tensorhive_proxy(parser)
    except (configparser.Error, ValueError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    for host in parser.sections():
        if host != "proxy_tunneling":
            keys = {key: parser[host].get(key, "").strip("\"'") for key in ("user", "port")}
            if not keys["user"]:
                raise InputError(f"{path} [{host}]: 'user' is missing, and TensorHive needs it.")
            yield host.strip(), {**keys, "jump": jump}, f"{path} [{host}]"


def _tensorhive_proxy(parser: configparser.ConfigParser) -> str | None:
    if not parser.getboolean("proxy_tunneling", "enabled", fallback=False):
        return None
    user = parser.get("proxy_tunneling", "proxy_user", fallback="")
    port = parser.getint("proxy_tunneling", "proxy_port", fallback=22)
    if not (host := parser.get("proxy_tunneling", "proxy_host", fallback="")):
        raise ValueError("[proxy_tunneling] is enabled, but has no proxy_host.")
    return f"{user}@{host}:{port}".removeprefix("@")


def _ssh_config(path: Path, text: str) -> Iterator[Host]:
    from hive.core.remote.ssh.openssh_config import OpenSshConfig, user_file

    config = OpenSshConfig([path])
    read_anyway = path.resolve() == user_file().resolve()
    defaults = load_settings("ssh", SshSettings).model_dump()
    first_names: dict[tuple[object, ...], str] = {}
    for host in config.hosts():
        options = config.options_for(host, None, None)
        fields = _ssh_fields(options)
        login = (
            fields["address"] or host,
            *map(options.get, ("Port", "User", "ProxyJump", "ProxyCommand")),
        )
        if fields["user"] == "git":
            log.warning("Left out %s, which is a Git host.", host)
        elif first_names.setdefault(login, host) != host:
            log.warning("Left out %s, which is another name for %s.", host, first_names[login])
        elif read_anyway:
            # The file stays the one place to change them, except where [ssh] would override it.
            yield host, {key: fields[key] for key in ("user", "port") if defaults[key]}, str(path)
        elif options.get("ProxyCommand"):
            log.warning("Left out %s: its ProxyCommand works only from %s.", host, user_file())
        else:
            yield host, fields, f"{path} (Host {host})"


def _ssh_fields(options: dict[str, Any]) -> dict[str, Any]:
    return {
        "address": options.get("Hostname"),
        "port": options.get("Port"),
        "user": options.get("User"),
        "jump": options.get("ProxyJump"),
        "key": next(iter(options.get("IdentityFile", ())), None),
    }
