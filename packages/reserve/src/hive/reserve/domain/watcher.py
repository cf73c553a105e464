"""The watcher, its latest reading of each node, and what it is permitted to do there."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from hive.core import NodeReading

WATCHER = "hive:watcher"
"""The watcher's name in the audit log. No user can have this name."""

AccessMethod = Literal["login", "key", "sudo", "shared"]


@dataclass(frozen=True, kw_only=True)
class Watcher:
    """The one process that monitors a calendar's nodes, enforces its bookings and runs its jobs."""

    user: str
    host: str
    pid: int
    since: datetime
    interval: timedelta
    public_key: str
    """The SSH key that users authorise, so that the watcher can log in as them."""


@dataclass(frozen=True, kw_only=True)
class LatestReading:
    """The last reading of a node, and the result of the last attempt to read it."""

    reading: NodeReading | None = None
    """The last successful reading, however old it is."""
    error: str | None = None
    """Why the last attempt to read the node failed."""
    stale_at: datetime | None = None

    def fresh(self, now: datetime) -> NodeReading | None:
        """Return the reading, or None if it is stale or the last attempt failed."""
        return self.reading if not self.error and self.stale_at and now < self.stale_at else None


@dataclass(frozen=True, kw_only=True)
class NodeState:
    """A node with the watcher's latest reading of it."""

    id: str
    name: str
    stale: bool
    error: str | None
    """Why the last attempt to read the node failed."""
    reading: NodeReading | None


@dataclass(frozen=True, kw_only=True)
class Permit:
    """What the watcher can do for one user on one node."""

    node_id: str
    node: str
    user: str
    how: AccessMethod | None = None
    """How the watcher acts as the user.

    `login` is the node's configured login, which is the user's own. `key` is the watcher's SSH key,
    `sudo` is sudo, and `shared` is a login that several people share.
    """
    run: bool = False
    warn: bool = False
    kill: bool = False
    problem: str | None = None
    """Why the watcher cannot run the user's jobs, with the remedy."""
    login: str | None = None
    """The account under which the user's runs start. None is the node's configured login."""
