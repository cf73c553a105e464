"""Nodes, and the targets that selectors make of them."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class Node:
    """A machine. Whatever is None comes from `[ssh]` or `~/.ssh/config`."""

    name: str
    id: str = ""
    """What history keys on: the cloud's id, else the name."""
    address: str | None = None
    port: int | None = None
    user: str | None = None
    jump: str | None = None
    """Another node's name, or hops as `ssh -J` takes them."""
    key: str | None = None
    """The path of a private key to log in with."""
    host_key: str | None = None
    """The node's public key, where its maker knows it. It replaces known_hosts for this node."""
    peer_address: str | None = None
    """The address at which other nodes reach this one."""
    labels: tuple[str, ...] = ()
    cluster: str | None = None
    rank: int | None = None
    state: str | None = None
    """What its provider last said, such as `running` or `stopped`."""
    expires_at: datetime | None = None
    hourly_price: float | None = None
    shared_login: bool = False
    source: str = ""
    """`config`, `local`, or the name of the plugin that gave it. The inventory fills it in."""
    local: bool = False
    """Whether it is this machine, reached without SSH."""
    secondhand: bool = False
    """Whether a plugin has it from another inventory. It gives way to any node of its name."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", self.id or self.name)
        object.__setattr__(self, "labels", tuple(self.labels))


@dataclass(frozen=True)
class Target:
    """A node, with perhaps some of its devices, a login, an expiry and a run."""

    node: Node
    _: KW_ONLY
    devices: tuple[str, ...] | None = None
    """Each a device's `id` or `name`. None is the whole node."""
    login: str | None = None
    """The account to act as, in place of the node's own."""
    holder: str | None = None
    """Whom the devices are booked for. A run's processes count as theirs, whatever the login."""
    expires_at: datetime | None = None
    """When the devices stop being the holder's. A timer on the node ends a run's rank then."""
    claim: str | None = None
    """What holds the devices until `expires_at`, as a selector such as `booking:12`."""
    run: str | None = None
    rank: int | None = None
    """Its place in `run`."""
