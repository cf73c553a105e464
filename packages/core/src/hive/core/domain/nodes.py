"""Nodes, and the targets that selectors resolve to."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class Node:
    """A machine in the inventory.

    A connection setting that is None comes from `[ssh]` or `~/.ssh/config`.

    Attributes:
        name: The name by which users select the node.
        id: The key under which its history is stored: the cloud's id, or else the name.
        address: The host name or IP address, if it differs from the name.
        port: The SSH port.
        user: The account to log in to.
        jump: The jump host: another node's name, or hops in the form that `ssh -J` takes.
        key: The path of a private key to log in with.
        host_key: The node's public key, if its provider knows it. It replaces known_hosts.
        peer_address: The address at which other nodes reach this one.
        labels: The groups that select it as `@LABEL`.
        cluster: The cluster that it belongs to.
        rank: Its position in that cluster.
        state: The state that its provider last reported, such as `running` or `stopped`.
        expires_at: When its provider shuts it down.
        hourly_price: What it costs, in US dollars an hour.
        shared_login: Whether several people work under the same account on it.
        source: `config`, `local`, or the plugin that provided it. The inventory fills this in.
        local: Whether it is this machine, reached without SSH.
        secondhand: Whether a plugin copied it from another inventory, such as a server's. Any other
            node of the same name takes precedence.
    """

    name: str
    id: str = ""
    address: str | None = None
    port: int | None = None
    user: str | None = None
    jump: str | None = None
    key: str | None = None
    host_key: str | None = None
    peer_address: str | None = None
    labels: tuple[str, ...] = ()
    cluster: str | None = None
    rank: int | None = None
    state: str | None = None
    expires_at: datetime | None = None
    hourly_price: float | None = None
    shared_login: bool = False
    source: str = ""
    local: bool = False
    secondhand: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", self.id or self.name)
        object.__setattr__(self, "labels", tuple(self.labels))


@dataclass(frozen=True)
class Target:
    """A place to run a program: a node, and optionally some of its devices.

    Attributes:
        node: The node.
        devices: The `id` or `name` of each selected device, or None for the whole node.
        login: The account to act as, instead of the node's own.
        holder: The user for whom the devices are booked. A run's processes count as that user's,
            whatever the login.
        expires_at: When the holder loses the devices. A timer on the node ends the rank then.
        claim: What holds the devices until `expires_at`, as a selector such as `booking:12`.
        run: The id of the run that this target is part of.
        rank: The target's position in that run.
    """

    node: Node
    _: KW_ONLY
    devices: tuple[str, ...] | None = None
    login: str | None = None
    holder: str | None = None
    expires_at: datetime | None = None
    claim: str | None = None
    run: str | None = None
    rank: int | None = None
