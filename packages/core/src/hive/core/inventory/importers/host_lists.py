"""Reads the lists of hosts that other tools keep."""

import enum
import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hive.core.domain.ranges import MAX_NAMES
from hive.core.errors import InputError
from hive.core.files import read_text
from hive.core.inventory.editor import Entries
from hive.core.inventory.importers.entry import HostEntry
from hive.core.inventory.importers.hostfile import read_hostfile
from hive.core.inventory.importers.tensorhive import read_tensorhive_hosts
from hive.core.inventory.loader import node_names


class HostsFormat(enum.StrEnum):
    SSH = "ssh"
    HOSTFILE = "hostfile"
    MPICH = "mpich"
    PSSH = "pssh"
    TENSORHIVE = "tensorhive"


def read_hosts(path: Path, kind: str | None = None) -> Entries:
    """Return the settings of each node that a file of another tool lists.

    `kind` is "ssh", "hostfile", "mpich", "pssh" or "tensorhive". Without it, the content decides.
    """
    text = read_text(path)
    by_port = defaultdict[str, dict[int, dict[str, Any]]](dict)
    for entry in _read(path, text, HostsFormat(kind or _guess(text))):
        for name, settings in _named(entry):
            earlier = by_port[name].setdefault(settings.get("port", 22), {})
            _merge(earlier, settings, f"{entry.location}: {name}")
        if len(by_port) > MAX_NAMES:
            raise InputError(f"{path} has more hosts than the limit of {MAX_NAMES:,}.")
    if not by_port:
        raise InputError(f"{path} names no hosts that can be imported.")
    return dict(_one_node_for_each_port(by_port, path))


def _guess(text: str) -> HostsFormat:
    if re.search(r"(?m)^[^\S\n]*\[[^\]\n]+\][^\S\n]*([#;].*)?$", text):
        return HostsFormat.TENSORHIVE
    if re.search(r"(?im)^[^\S\n]*(host|match|include)([^\S\n]+|=)(?!slots)\S", text):
        return HostsFormat.SSH
    return HostsFormat.HOSTFILE


def _read(path: Path, text: str, kind: HostsFormat) -> Iterable[HostEntry]:
    if kind == HostsFormat.SSH:
        # The other formats should not wait for the SSH config evaluator to be imported.
        from hive.core.inventory.importers.ssh_config import read_ssh_config

        return read_ssh_config(path)
    if kind == HostsFormat.TENSORHIVE:
        return read_tensorhive_hosts(path, text)
    if kind == HostsFormat.HOSTFILE:
        return read_hostfile(path, text)
    return read_hostfile(path, text, "pssh" if kind == HostsFormat.PSSH else "mpich")


def _named(entry: HostEntry) -> list[tuple[str, dict[str, Any]]]:
    host, settings, location = entry
    if _is_ipv6(host):
        host, settings = "ip6-" + re.sub("[:%]", "-", host), {"address": host, **settings}
    try:
        return [(name, settings) for name in node_names(host)]
    except InputError as error:
        raise InputError(f"{location}: {error.message}", remedy=error.remedy) from None


def _is_ipv6(text: str) -> bool:
    try:
        return ipaddress.ip_address(text).version == 6
    except ValueError:
        return False


def _merge(earlier: dict[str, Any], settings: dict[str, Any], subject: str) -> None:
    """Add a further entry for the same host. A hostfile may repeat a host for each slot."""
    for key, value in settings.items():
        if earlier.setdefault(key, value) != value:
            raise InputError(
                f"{subject} has the '{key}' {value} here, and {earlier[key]} further up.",
                remedy="Remove one of the two, and add it with `hive nodes add NAME --address`.",
            )


def _one_node_for_each_port(
    by_port: dict[str, dict[int, dict[str, Any]]], path: Path
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Several ports of one host lead to several machines, as behind a gateway or in containers."""
    for host, logins in by_port.items():
        for port, settings in logins.items():
            if len(logins) == 1 or port == 22:
                yield host, settings
            elif (name := f"{host}-{port}") in by_port:
                raise InputError(f"{path}: {name} is both a host and port {port} of {host}.")
            else:
                yield name, {"address": host, **settings}
