"""How to reach a node: its own settings first, then `[ssh]`, then `~/.ssh/config`."""

import os
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hive.core import paths
from hive.core.config.layers import load_settings
from hive.core.config.sections import SshSettings
from hive.core.errors import InputError
from hive.core.inventory.catalog import Inventory, load_inventory
from hive.core.inventory.node import Node
from hive.core.remote.pool import own_login
from hive.core.remote.ssh.openssh_config import OpenSshConfig, usual_files

CONNECT_TIMEOUT_S = 15.0
KEEPALIVE_S = 15.0
KEEPALIVE_COUNT = 3
INVENTORY_LASTS_S = 1.0
_MAX_HOPS = 8
_HOP = re.compile(r"(?:ssh://)?(?:(.+)@)?(?:\[([^\]]+)\]|([^:@\s-][^:@\s]*))(?::([0-9]{1,5}))?")


@dataclass(frozen=True, kw_only=True)
class Identity:
    """What to log in with."""

    key_files: tuple[Path, ...]
    certificate_files: tuple[Path, ...]
    agent: str | None
    named_keys_only: bool
    spare_key_files: tuple[Path, ...] = ()
    """Tried last. A jump host often takes the key of the node behind it."""


@dataclass(frozen=True, kw_only=True)
class Trust:
    """How to know the host. A new key is pinned in the first of `files`."""

    name: str
    files: tuple[Path, ...]
    key: str | None
    pin_new: bool


@dataclass(frozen=True, kw_only=True)
class Route:
    name: str
    host: str
    port: int
    user: str
    identity: Identity
    trust: Trust
    timeout_s: float
    keepalive_s: float
    keepalive_count: int
    forward_agent: bool
    via: "Route | None" = None
    proxy: tuple[str, ...] | None = None
    """A command whose stdin and stdout lead to the host."""
    system_jump: str | None = None
    """The jump host that `proxy` logs in to, which may ask for a second factor."""


class Router:
    def __init__(self) -> None:
        self._settings = load_settings("ssh", SshSettings)
        self._openssh = OpenSshConfig(usual_files())
        self._loaded: tuple[float, Inventory] | None = None

    @property
    def _inventory(self) -> Inventory:
        """A server runs for months, in which jump hosts come and are replaced."""
        if not self._loaded or time.monotonic() - self._loaded[0] >= INVENTORY_LASTS_S:
            inventory = load_inventory()
            self._loaded = time.monotonic(), inventory
        return self._loaded[1]

    def route(self, node: Node, login: str | None = None) -> Route:
        return self._route(self._with_defaults(replace(node, user=login or node.user)), ())

    def _with_defaults(self, node: Node) -> Node:
        settings = self._settings
        return replace(node, user=node.user or settings.user, port=node.port or settings.port)

    def _route(self, node: Node, beyond: tuple[str, ...]) -> Route:
        if len(beyond) > _MAX_HOPS:
            chain = " -> ".join(dict.fromkeys(beyond))
            raise InputError(f"The jump hosts of {beyond[0]} form a loop: {chain}.")
        # A sandbox node says all that there is to say, and `Host *` must not send it elsewhere.
        sandboxed = node.host_key and node.address == "127.0.0.1"
        host = node.address or node.name
        options = {} if sandboxed else self._openssh.options_for(host, node.user, node.port)
        route = self._direct_route(node, options)
        if not node.jump and (command := options.get("ProxyCommand")):
            return replace(route, proxy=("/bin/sh", "-c", f"exec {command}"))
        jump = node.jump or options.get("ProxyJump")
        if jump in (None, "none", node.name, host):
            return route
        *earlier, last = jump.split(",")
        hop = self._hop(last)
        hop = replace(hop, jump=",".join(earlier) or hop.jump)
        if self._settings.system_jump:
            return replace(route, proxy=_system_ssh(hop, route), system_jump=jump)
        via = self._route(hop, (*beyond, node.name))
        if node.key and not via.identity.key_files:
            via = replace(via, identity=replace(via.identity, spare_key_files=_files(node.key)))
        return replace(route, via=via)

    def _hop(self, text: str) -> Node:
        if not (found := _HOP.fullmatch(text.strip())):
            raise InputError(f"'{text}' is not a jump host.", remedy="Write [USER@]HOST[:PORT].")
        user, name, port = found[1], found[2] or found[3], found[4]
        known = self._inventory.get(name)
        hop = self._with_defaults(known) if known and not known.local else Node(name=name)
        return replace(hop, user=user or hop.user, port=int(port) if port else hop.port)

    def _direct_route(self, node: Node, options: dict[str, Any]) -> Route:
        host = options.get("Hostname") or node.address or node.name
        port = node.port or options.get("Port") or 22
        timeout = self._settings.connect_timeout
        keepalive_s, keepalive_count = self._keepalive(options)
        return Route(
            name=node.name,
            host=host,
            port=port,
            user=node.user or options.get("User") or self._settings.user or own_login(),
            identity=self._identity(node, options),
            trust=self._trust(node, options, host if port == 22 else f"[{host}]:{port}"),
            timeout_s=(timeout.total_seconds() if timeout else options.get("ConnectTimeout"))
            or CONNECT_TIMEOUT_S,
            keepalive_s=keepalive_s,
            keepalive_count=keepalive_count,
            forward_agent=bool(options.get("ForwardAgent")),
        )

    def _keepalive(self, options: dict[str, Any]) -> tuple[float, int]:
        """Return the seconds between keepalives, and how many of them may go unanswered."""
        if timeout := self._settings.keepalive_timeout:
            # The connection is given up one interval after the last unanswered keepalive.
            return timeout.total_seconds() / (KEEPALIVE_COUNT + 1), KEEPALIVE_COUNT
        return (
            options.get("ServerAliveInterval") or KEEPALIVE_S,
            options.get("ServerAliveCountMax") or KEEPALIVE_COUNT,
        )

    def _identity(self, node: Node, options: dict[str, Any]) -> Identity:
        agent = options.get("IdentityAgent", "SSH_AUTH_SOCK")
        if agent and (agent == "SSH_AUTH_SOCK" or agent.startswith("$")):
            agent = os.environ.get(agent.removeprefix("$"))
        return Identity(
            key_files=_files(node.key or self._settings.key, *options.get("IdentityFile", ())),
            certificate_files=_files(*options.get("CertificateFile", ())),
            agent=str(*_files(agent)) or None,
            named_keys_only=bool(options.get("IdentitiesOnly") or (node.host_key and node.key)),
        )

    def _trust(self, node: Node, options: dict[str, Any], name: str) -> Trust:
        own = options.get("UserKnownHostsFile", ["~/.ssh/known_hosts"])
        # /dev/null would switch the check off, so hive then keeps pins of its own.
        own = [file for file in own if file != os.devnull] or [paths.state_dir() / "known_hosts"]
        system = options.get("GlobalKnownHostsFile", ["/etc/ssh/ssh_known_hosts"])
        return Trust(
            name=(options.get("HostKeyAlias") or name).lower(),
            files=_files(self._settings.known_hosts, *own, *system),
            key=node.host_key,
            pin_new=str(options.get("StrictHostKeyChecking")).lower() not in ("yes", "true"),
        )


def _files(*names: str | Path | None) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(paths.expanded(name) for name in names if name))


def _system_ssh(hop: Node, destination: Route) -> tuple[str, ...]:
    flags = {"-l": hop.user, "-p": hop.port, "-i": hop.key, "-J": hop.jump}
    given = [word for flag, value in flags.items() if value for word in (flag, str(value))]
    through = f"[{destination.host}]:{destination.port}"
    return ("ssh", *given, "-W", through, "--", hop.address or hop.name)
