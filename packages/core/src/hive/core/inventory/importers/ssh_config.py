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
from hive.core.inventory.importers.entry import HostEntry, checked
from hive.core.inventory.loader import LOCAL, host_name
from hive.core.ssh_config.evaluation import Login
from hive.core.ssh_config.options import Options
from hive.core.ssh_config.reader import OpenSshConfig
from hive.core.ssh_config.syntax import Hop, parse_hop, user_file

log = logging.getLogger("hive")

_SETTINGS = {"Hostname": "address", "Port": "port", "User": "user", "ProxyJump": "jump"}
# Without these, a login still reaches the same account and checks the host as strictly.
_PREFERENCES = (
    *("ConnectTimeout", "ServerAliveInterval", "ServerAliveCountMax"),
    *("IdentitiesOnly", "ForwardAgent", "HashKnownHosts", "VerifyHostKeyDNS"),
)
# These only act on the way through the file, or through CanonicalizeHostname.
_WITHOUT_EFFECT = (
    *("Tag", "IgnoreUnknown", "CanonicalDomains", "CanonicalizeFallbackLocal"),
    *("CanonicalizeMaxDots", "CanonicalizePermittedCNAMEs"),
)


def read_ssh_config(path: Path) -> list[HostEntry]:
    if not path.is_file():
        raise InputError(f"{path} is not a regular file.", remedy="Save the SSH config to a file.")
    return block(_Import(path).entries())


class _Import:
    def __init__(self, path: Path) -> None:
        self._config = OpenSshConfig()
        self._path = path
        self._is_read_at_login = user_file().is_file() and self._config.includes(user_file(), path)
        self._remedy = f"Add `Include {path.absolute()}` at the top of {user_file()}"

    async def entries(self) -> list[HostEntry]:
        hosts = await self._distinct_hosts()
        if not self._is_read_at_login:
            return await self._copied(hosts)
        # The file stays the one place to change them, except where [ssh] would override it.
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
            login = tuple(each.get(n) for each in variants for n in (*_SETTINGS, "ProxyCommand"))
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
        """Copy the options into node settings. A host for which they fall short is left out."""
        whole, lacking = dict(hosts), dict[str, list[str]]()
        # Leaving out a jump host can leave out the hosts behind it.
        while newly := {h: gap for h in whole if (gap := await self._essentials_lost(h, whole))}:
            for host, gap in newly.items():
                lacking.setdefault(f"{gap} cannot be kept in a node's settings", []).append(host)
                del whole[host]
        for reason, names in lacking.items():
            remedy = f"{self._remedy}, and import again."
            log.warning("Left out %s: %s. %s", fold_names(names), reason, remedy)
        entries, preferences = [], dict[str, list[str]]()
        for host, location in whole.items():
            options = await self._options(host)
            entries.append(HostEntry(host, _settings(host, options, location), location))
            if names_lost := ", ".join(name for name in _PREFERENCES if options.get(name)):
                preferences.setdefault(names_lost, []).append(host)
        for names_lost, names in preferences.items():
            log.warning("Not copied for %s: %s.", fold_names(names), names_lost)
        return entries

    async def _essentials_lost(self, host: str, imported: Collection[str]) -> str:
        """Name the options that decide where a login goes, or how, and that a node cannot hold."""
        options, otherwise = await self._options(host), await self._options(host, assume=True)
        names = [name for name in options | otherwise if name not in _PREFERENCES]
        lost = [name for name in names if not _fits_a_node(name, options.get(name))]
        lost += [
            f"a {name} that depends on Match exec or localnetwork"
            for name in names
            if options.get(name) != otherwise.get(name) and name not in lost
        ]
        for hop in map(parse_hop, filter(None, (options.get("ProxyJump") or "").split(","))):
            if hop.host not in imported and await self._says_how_to_reach(hop):
                lost.append(f"the options of the jump host {hop.host}")
        return ", ".join(lost)

    async def _says_how_to_reach(self, hop: Hop) -> bool:
        """Return whether the file has options for a jump host that its bare name would lose."""
        host, overridden = hop.host, ["User"] * bool(hop.user) + ["Port"] * bool(hop.port)
        options = await self._options(host)
        moot = {*_PREFERENCES, *_WITHOUT_EFFECT, *overridden, *_unset(host, options)}
        if options.get("ProxyJump") == host:
            moot.add("ProxyJump")
        # A jump host is offered the key of the node behind it, which a `Host *` gives to both.
        if options.get("IdentityFile") == (await self._options("*")).get("IdentityFile"):
            moot.add("IdentityFile")
        return any(
            value and (name in (*_SETTINGS, "IdentityFile") or not _fits_a_node(name, value))
            for name, value in options.items()
            if name not in moot
        )


def _unset(host: str, options: Options) -> set[str]:
    """`Hostname` is always among the options, even if it only repeats the name."""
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
        _SETTINGS[name]: checked(_SETTINGS[name], value, key=name, location=f"{location} ({host})")
        for name, value in values.items()
        if value
    }
    if options.get("ProxyJump", "") is None:
        settings["jump"] = "none"
    for key in options.get("IdentityFile", ()):
        settings["key"] = key if key.startswith("~") else str(Path(key).absolute())
    return settings
