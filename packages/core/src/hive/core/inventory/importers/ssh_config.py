"""Reads the hosts of an SSH config. It runs no `Match exec` command and looks up no name."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hive.core.config.layers import load_settings
from hive.core.config.sections import SshSettings
from hive.core.domain.ranges import fold_names
from hive.core.errors import InputError
from hive.core.event_loop import block
from hive.core.inventory.importers.entry import HostEntry, validated_setting
from hive.core.inventory.loader import LOCAL, host_name
from hive.core.ssh_config.evaluation import Login
from hive.core.ssh_config.options import Options
from hive.core.ssh_config.reader import OpenSshConfig
from hive.core.ssh_config.syntax import Hop, parse_hop, user_file

log = logging.getLogger("hive")

_SETTINGS = {"Hostname": "address", "Port": "port", "User": "user", "ProxyJump": "jump"}
# These options can be dropped: a login still reaches the same account, and checks the host key as
# strictly.
_PREFERENCES = (
    *("ConnectTimeout", "ServerAliveInterval", "ServerAliveCountMax"),
    *("IdentitiesOnly", "ForwardAgent", "HashKnownHosts", "VerifyHostKeyDNS"),
)
# These options affect only how the file is evaluated, or depend on CanonicalizeHostname.
_WITHOUT_EFFECT = (
    *("Tag", "IgnoreUnknown", "CanonicalDomains", "CanonicalizeFallbackLocal"),
    *("CanonicalizeMaxDots", "CanonicalizePermittedCNAMEs"),
)


def read_ssh_config(path: Path) -> list[HostEntry]:
    """Return an entry for each distinct host that an SSH config names."""
    if not path.is_file():
        raise InputError(f"{path} is not a regular file.", remedy="Save the SSH config to a file.")
    return block(_Importer(path).entries())


class _Importer:
    def __init__(self, path: Path) -> None:
        self._config = OpenSshConfig()
        self._path = path
        self._is_read_at_login = user_file().is_file() and self._config.includes(user_file(), path)
        self._remedy = f"Add `Include {path.absolute()}` at the top of {user_file()}"

    async def entries(self) -> list[HostEntry]:
        """Return the hosts, with copies of their options unless logins read this file anyway."""
        hosts = await self._distinct_hosts()
        if not self._is_read_at_login:
            return await self._copied(hosts)
        # The settings stay in the SSH config. Only those that [ssh] would override are copied.
        defaults = load_settings("ssh", SshSettings)
        overridden = ["User"] * bool(defaults.user) + ["Port"] * bool(defaults.port)
        entries = []
        for host, location in hosts.items():
            options = await self._options(host)
            settings = _settings(host, {n: options.get(n) for n in overridden}, location)
            is_routed = any(name in options for name in _SETTINGS.keys() - _unset(host, options))
            if is_routed and host in (LOCAL, host_name()):
                settings["address"] = host  # The bare name would mean this machine, without SSH.
            entries.append(HostEntry(host, settings, location))
        return entries

    async def _options(self, host: str, *, assume: bool = False) -> Options:
        start = user_file() if self._is_read_at_login else self._path
        return await self._config.options_for(Login(host), [start], assume=assume)

    async def _distinct_hosts(self) -> dict[str, str]:
        """Return the hosts and their locations, without Git hosts and second names for a login."""
        hosts: dict[str, str] = {}
        first_names: dict[tuple[object, ...], str] = {}
        for host, location in self._config.hosts(self._path).items():
            variants = [await self._options(host), await self._options(host, assume=True)]
            login = tuple(
                variant.get(n) for variant in variants for n in (*_SETTINGS, "ProxyCommand")
            )
            if variants[0].get("User") == "git":
                log.warning("Left out %s, which is a Git host.", host)
            elif set(host) & set(",[ "):
                log.warning("Left out '%s', which to SSH is one name and not a list.", host)
            elif first_names.setdefault(login, host) != host:
                log.warning("Left out %s, which is another name for %s.", host, first_names[login])
            else:
                hosts[host] = location
        return hosts

    async def _copied(self, hosts: dict[str, str]) -> list[HostEntry]:
        """Copy the options into node settings, and skip any host that needs more than those."""
        importable, skipped = dict(hosts), dict[str, list[str]]()
        # Leaving out a jump host can leave out the hosts behind it.
        while unsupported := {
            h: gap for h in importable if (gap := await self._unsupported_options(h, importable))
        }:
            for host, gap in unsupported.items():
                skipped.setdefault(f"{gap} cannot be kept in a node's settings", []).append(host)
                del importable[host]
        for reason, names in skipped.items():
            remedy = f"{self._remedy}, and import again."
            log.warning("Left out %s: %s. %s", fold_names(names), reason, remedy)
        entries, preferences = [], dict[str, list[str]]()
        for host, location in importable.items():
            options = await self._options(host)
            entries.append(HostEntry(host, _settings(host, options, location), location))
            if names_lost := ", ".join(name for name in _PREFERENCES if options.get(name)):
                preferences.setdefault(names_lost, []).append(host)
        for names_lost, names in preferences.items():
            log.warning("Not copied for %s: %s.", fold_names(names), names_lost)
        return entries

    async def _unsupported_options(self, host: str, imported: Collection[str]) -> str:
        """List the options that a login depends on but that node settings cannot express."""
        options, otherwise = await self._options(host), await self._options(host, assume=True)
        names = [name for name in options | otherwise if name not in _PREFERENCES]
        lost = [name for name in names if not _fits_a_node(name, options.get(name))]
        lost += [
            f"a {name} that depends on Match exec or localnetwork"
            for name in names
            if options.get(name) != otherwise.get(name) and name not in lost
        ]
        for hop in map(parse_hop, filter(None, (options.get("ProxyJump") or "").split(","))):
            if hop.host not in imported and await self._has_jump_host_options(hop):
                lost.append(f"the options of the jump host {hop.host}")
        return ", ".join(lost)

    async def _has_jump_host_options(self, hop: Hop) -> bool:
        """Return whether the file has options for a jump host that its bare name would lose."""
        host, overridden = hop.host, ["User"] * bool(hop.user) + ["Port"] * bool(hop.port)
        options = await self._options(host)
        irrelevant = {*_PREFERENCES, *_WITHOUT_EFFECT, *overridden, *_unset(host, options)}
        if options.get("ProxyJump") == host:
            irrelevant.add("ProxyJump")
        # A jump host is offered the key of the node behind it, which a `Host *` gives to both.
        if options.get("IdentityFile") == (await self._options("*")).get("IdentityFile"):
            irrelevant.add("IdentityFile")
        return any(
            value and (name in (*_SETTINGS, "IdentityFile") or not _fits_a_node(name, value))
            for name, value in options.items()
            if name not in irrelevant
        )


def _unset(host: str, options: Options) -> set[str]:
    """Return `{"Hostname"}` if that option, which is always present, only repeats the name."""
    return {"Hostname"} if options.get("Hostname", host).lower() == host.lower() else set()


def _fits_a_node(name: str, value: Any) -> bool:
    """Return whether a node can hold the option, or hive acts the same without it."""
    if name == "IdentityFile":
        return len(value or ()) <= 1 and value != ["none"]
    if name == "StrictHostKeyChecking":
        return value is not True
    if name in ("UserKnownHostsFile", "GlobalKnownHostsFile"):
        return set(value or ()) <= {os.devnull}
    return not value or name in _SETTINGS or name in _WITHOUT_EFFECT


def _settings(host: str, options: Options, location: str) -> dict[str, Any]:
    values = {name: options.get(name) for name in _SETTINGS if name not in _unset(host, options)}
    settings = {
        _SETTINGS[name]: validated_setting(
            _SETTINGS[name], value, key=name, location=f"{location} ({host})"
        )
        for name, value in values.items()
        if value
    }
    if options.get("ProxyJump", "") is None:
        settings["jump"] = "none"
    for key in options.get("IdentityFile", ()):
        settings["key"] = key if key.startswith("~") else str(Path(key).absolute())
    return settings
