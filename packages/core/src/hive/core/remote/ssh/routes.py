"""Works out how to reach a node, from its own settings, then `[ssh]`, then `~/.ssh/config`."""

import os
import socket
import time
from dataclasses import dataclass, replace
from pathlib import Path

from hive.core import paths
from hive.core.config.layers import load_settings
from hive.core.config.sections import SshSettings
from hive.core.domain.nodes import Node
from hive.core.errors import InputError, NodeError
from hive.core.inventory.loader import Inventory, load_inventory
from hive.core.paths import local_user
from hive.core.ssh_config import local_machine
from hive.core.ssh_config.evaluation import Login, known_hosts_name
from hive.core.ssh_config.options import Options
from hive.core.ssh_config.reader import OpenSshConfig
from hive.core.ssh_config.syntax import default_files, parse_hop

CONNECT_TIMEOUT_S = 15.0
KEEPALIVE_S = 15.0
KEEPALIVE_COUNT = 3
INVENTORY_CACHE_S = 1.0
_MAX_HOPS = 8
_USER_KNOWN_HOSTS = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
_GLOBAL_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")


@dataclass(frozen=True, kw_only=True)
class Identity:
    """The keys, certificates and agent to log in with."""

    key_files: tuple[Path, ...]
    certificate_files: tuple[Path, ...]
    agent: str | None
    named_keys_only: bool
    use_default_keys: bool
    """Whether `~/.ssh/id_ed25519` and its like are tried, as they are when no key is named."""
    fallback_key_files: tuple[Path, ...] = ()
    """Keys to try last. A jump host often accepts the key of the node behind it."""


@dataclass(frozen=True, kw_only=True)
class HostKeyPolicy:
    """The rules for verifying a host's key. A new key is pinned in the first of `files`."""

    name: str
    files: tuple[Path, ...]
    key: str | None
    alias: str | None
    """The name that the host's certificate must have, if that is not the host's own."""
    pin_new: bool
    hash_name: bool
    """Whether a new pin hides the host's name, as under `HashKnownHosts`."""
    wants_dns_check: bool
    command: tuple[str, ...]
    """A command that prints more lines of known hosts."""
    revoked_file: Path | None
    check_address: bool
    """Whether the key must also agree with any that is pinned for the host's IP address."""
    algorithms: str | None
    authority_algorithms: str | None
    smallest_rsa_bits: int


@dataclass(frozen=True, kw_only=True)
class Route:
    """Everything that is needed to log in to one host, including the route to its jump host."""

    name: str
    host: str
    port: int
    user: str
    identity: Identity
    trust: HostKeyPolicy
    timeout_s: float
    keepalive_s: float
    keepalive_count: int
    forwarded_agent: str | None
    """The socket of the agent that the node may use."""
    family: socket.AddressFamily
    sources: tuple[str, ...]
    """The addresses of this machine to connect from. Without any, the system chooses."""
    via: "Route | None" = None
    proxy: tuple[str, ...] | None = None
    """A command whose stdin and stdout lead to the host."""
    system_jump: str | None = None
    """The jump host that `proxy` logs in to, which may ask for a second factor."""


class Router:
    """Builds routes from the nodes' settings and the SSH config."""

    def __init__(self, commands: local_machine.LocalCommands) -> None:
        self._settings = load_settings("ssh", SshSettings)
        self._openssh = OpenSshConfig(commands)
        self._loaded: tuple[float, Inventory] | None = None

    @property
    def _inventory(self) -> Inventory:
        """The inventory, reloaded regularly because a server outlives its jump hosts."""
        if not self._loaded or time.monotonic() - self._loaded[0] >= INVENTORY_CACHE_S:
            inventory = load_inventory()
            self._loaded = time.monotonic(), inventory
        return self._loaded[1]

    async def route(self, node: Node, login: str | None = None) -> Route:
        """Return the route to a node, as `login` or as the node's own user."""
        return await self._route(self._with_defaults(replace(node, user=login or node.user)), ())

    def _with_defaults(self, node: Node) -> Node:
        settings = self._settings
        return replace(node, user=node.user or settings.user, port=node.port or settings.port)

    async def _route(self, node: Node, destinations: tuple[str, ...]) -> Route:
        if len(destinations) > _MAX_HOPS:
            chain = " -> ".join(dict.fromkeys(destinations))
            raise InputError(f"The jump hosts of {destinations[0]} form a loop: {chain}.")
        options = await self._options(node, as_jump_host=bool(destinations))
        route = self._direct_route(node, options)
        if command := options.get("ProxyCommand"):
            return replace(route, proxy=local_machine.in_user_shell(f"exec {command}"))
        jump = options.get("ProxyJump")
        # `Host *` often gives a jump host itself as its jump host.
        if jump is None or jump in (node.name, node.address):
            return route
        *earlier, last = jump.split(",")
        hop = await self._hop(last, node)
        hop = replace(hop, jump=",".join(earlier) or hop.jump)
        if self._settings.system_jump:
            return replace(route, proxy=_system_ssh(hop, route), system_jump=jump)
        via = await self._route(hop, (*destinations, node.name))
        if node.key and not via.identity.key_files:
            via = replace(via, identity=replace(via.identity, fallback_key_files=_files(node.key)))
        return replace(route, via=via)

    async def _options(self, node: Node, *, as_jump_host: bool) -> Options:
        """Return the node's options: its own settings, and then those of the SSH config."""
        given: Options = {"User": node.user, "Port": node.port, "ProxyJump": node.jump}
        given = {name: value for name, value in given.items() if value}
        if node.jump == "none":
            given |= {"ProxyJump": None, "ProxyCommand": None}
        host = node.address or node.name
        # A sandbox node's settings are complete, and `Host *` must not redirect it.
        if node.host_key and node.address == "127.0.0.1":
            return {**given, "Hostname": host}
        options = await self._openssh.options_for(Login(host, given, as_jump_host), default_files())
        _refuse_unsupported(node, options)
        return options

    async def _hop(self, text: str, behind: Node) -> Node:
        """Return the jump host that `text` names, which may be a node of the inventory."""
        user, name, port = parse_hop(text)
        hop = Node(name=name)
        if (known := self._inventory.get(name)) and not known.local:
            # In a ProxyJump, the SSH config's meaning of a name wins over the inventory's.
            by_config = known.address and not behind.jump
            options = await self._options(hop, as_jump_host=True) if by_config else {}
            if options.get("Hostname", name).lower() in (name.lower(), known.address):
                hop = self._with_defaults(known)
        return replace(hop, user=user or hop.user, port=port or hop.port)

    def _direct_route(self, node: Node, options: Options) -> Route:
        host, port = options["Hostname"], options.get("Port", 22)
        identity = self._identity(node, options)
        forward = options.get("ForwardAgent", False)
        timeout = self._settings.connect_timeout
        keepalive_s, keepalive_count = self._keepalive(options)
        return Route(
            name=node.name,
            host=host,
            port=port,
            user=options.get("User") or self._settings.user or local_user(),
            identity=identity,
            trust=self._trust(node, options, known_hosts_name(host, port, options)),
            timeout_s=(timeout.total_seconds() if timeout else options.get("ConnectTimeout"))
            or CONNECT_TIMEOUT_S,
            keepalive_s=keepalive_s,
            keepalive_count=keepalive_count,
            forwarded_agent=identity.agent if forward is True else _agent_socket(forward),
            family=options.get("AddressFamily", socket.AF_UNSPEC),
            sources=_sources(node, options),
        )

    def _keepalive(self, options: Options) -> tuple[float, int]:
        """Return the seconds between keepalives, and how many of them may go unanswered."""
        if timeout := self._settings.keepalive_timeout:
            # The connection is given up one interval after the last unanswered keepalive.
            return timeout.total_seconds() / (KEEPALIVE_COUNT + 1), KEEPALIVE_COUNT
        return (
            options.get("ServerAliveInterval") or KEEPALIVE_S,
            options.get("ServerAliveCountMax") or KEEPALIVE_COUNT,
        )

    def _identity(self, node: Node, options: Options) -> Identity:
        named = options.get("IdentityFile", ())
        key = node.key or self._settings.key
        return Identity(
            key_files=_files(key, *(name for name in named if name.lower() != "none")),
            certificate_files=_files(*options.get("CertificateFile", ())),
            agent=_agent_socket(options.get("IdentityAgent", "SSH_AUTH_SOCK")),
            named_keys_only=bool(options.get("IdentitiesOnly") or (node.host_key and node.key)),
            use_default_keys=not (key or named),
        )

    def _trust(self, node: Node, options: Options, name: str) -> HostKeyPolicy:
        user_files = options.get("UserKnownHostsFile", _USER_KNOWN_HOSTS)
        # /dev/null would switch the check off, so hive then keeps pins of its own.
        user_files = [file for file in user_files if file != os.devnull] or [
            paths.state_dir() / "known_hosts"
        ]
        system = options.get("GlobalKnownHostsFile", _GLOBAL_KNOWN_HOSTS)
        strict = options.get("StrictHostKeyChecking", "ask")
        return HostKeyPolicy(
            name=name,
            files=_files(self._settings.known_hosts, *user_files, *system),
            key=node.host_key,
            alias=options.get("HostKeyAlias"),
            pin_new=strict is not True,
            hash_name=options.get("HashKnownHosts", False),
            wants_dns_check=bool(options.get("VerifyHostKeyDNS")),
            command=() if node.host_key else tuple(options.get("KnownHostsCommand", ())),
            revoked_file=next(iter(_files(options.get("RevokedHostKeys"))), None),
            check_address=bool(options.get("CheckHostIP")) and strict in (True, "ask"),
            # A node's own key is of one kind, whichever the config prefers for other hosts.
            algorithms=None if node.host_key else options.get("HostKeyAlgorithms"),
            authority_algorithms=options.get("CASignatureAlgorithms"),
            smallest_rsa_bits=options.get("RequiredRSASize", 1024),
        )


def _refuse_unsupported(node: Node, options: Options) -> None:
    if reason := options.get("RefuseConnection"):
        raise NodeError(f"The SSH config's RefuseConnection forbids {node.name}: {reason}")
    if options.get("ProxyUseFdpass") and options.get("ProxyCommand"):
        raise InputError(
            f"The SSH config sets ProxyUseFdpass for {node.name}, which hive does not support.",
            remedy="Use a ProxyCommand that relays the connection on its stdin and stdout.",
        )


def _agent_socket(setting: str | None) -> str | None:
    """Return the path of an agent's socket, given a path or the variable that has it."""
    if setting and (setting == "SSH_AUTH_SOCK" or setting.startswith("$")):
        setting = os.environ.get(setting.removeprefix("$"))
    return str(paths.expanded(setting)) if setting else None


def _sources(node: Node, options: Options) -> tuple[str, ...]:
    if options.get("ProxyCommand") or options.get("ProxyJump"):
        return ()
    if address := options.get("BindAddress"):
        return (address,)
    if not (interface := options.get("BindInterface")):
        return ()
    if not (addresses := local_machine.interface_addresses().get(interface)):
        raise NodeError(
            f"Cannot reach {node.name}: the SSH config's BindInterface, {interface}, is not up or "
            "has no address."
        )
    return tuple(addresses)


def _files(*names: str | Path | None) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(paths.expanded(name) for name in names if name))


def _system_ssh(hop: Node, destination: Route) -> tuple[str, ...]:
    flags = {"-l": hop.user, "-p": hop.port, "-i": hop.key, "-J": hop.jump}
    given = [word for flag, value in flags.items() if value for word in (flag, str(value))]
    through = f"[{destination.host}]:{destination.port}"
    return ("ssh", *given, "-W", through, "--", hop.address or hop.name)
