"""Detects the format of another tool's host list, and turns its hosts into node settings."""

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
    """The file formats that `hive nodes import` reads."""

    SSH = "ssh"
    HOSTFILE = "hostfile"
    MPICH = "mpich"
    PSSH = "pssh"
    TENSORHIVE = "tensorhive"


def read_hosts(path: Path, kind: str | None = None) -> Entries:
    """Read the hosts from an SSH config, a hostfile or TensorHive's hosts_config.ini.

    Args:
        path: The file to read.
        kind: `ssh`, `hostfile`, `mpich`, `pssh` or `tensorhive`. By default, the format is detected
            from the content.

    Returns:
        The settings of each node by name, in the form that `add_nodes` takes.

    Raises:
        InputError: The file cannot be read, is invalid or ambiguous, or lists no hosts.
    """
    text = read_text(path)
    by_port = defaultdict[str, dict[int, dict[str, Any]]](dict)
    for entry in _read(path, text, HostsFormat(kind or _detect_format(text))):
        for name, settings in _expand_entry(entry):
            earlier = by_port[name].setdefault(settings.get("port", 22), {})
            _merge(earlier, settings, f"{entry.location}: {name}")
        if len(by_port) > MAX_NAMES:
            raise InputError(f"{path} has more hosts than the limit of {MAX_NAMES:,}.")
    if not by_port:
        raise InputError(f"{path} names no hosts that can be imported.")
    return dict(_one_node_for_each_port(by_port, path))


def _detect_format(text: str) -> HostsFormat:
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


def _expand_entry(entry: HostEntry) -> list[tuple[str, dict[str, Any]]]:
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
    """Yield a node for each port of a host, since behind a gateway each is another machine."""
    for host, logins in by_port.items():
        for port, settings in logins.items():
            if len(logins) == 1 or port == 22:
                yield host, settings
            elif (name := f"{host}-{port}") in by_port:
                raise InputError(f"{path}: {name} is both a host and port {port} of {host}.")
            else:
                yield name, {"address": host, **settings}
