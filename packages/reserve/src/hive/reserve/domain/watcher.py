"""The watcher, what it last saw of each node, and what it may do there."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from hive.core import NodeReading

WATCHER = "hive:watcher"
"""Its name in the audit log, which no user can have."""

AccessMethod = Literal["login", "key", "sudo", "shared"]


@dataclass(frozen=True, kw_only=True)
class Watcher:
    """The one process that acts on a calendar."""

    user: str
    host: str
    pid: int
    since: datetime
    interval: timedelta
    public_key: str
    """What users authorise, so that it can log in as them."""


@dataclass(frozen=True, kw_only=True)
class LatestReading:
    reading: NodeReading | None = None
    """The last one that the node gave, however old."""
    error: str | None = None
    """Why the last try gave none."""
    stale_at: datetime | None = None

    def fresh(self, now: datetime) -> NodeReading | None:
        return self.reading if not self.error and self.stale_at and now < self.stale_at else None


@dataclass(frozen=True, kw_only=True)
class NodeState:
    id: str
    name: str
    stale: bool
    error: str | None
    """Why the last try gave no reading."""
    reading: NodeReading | None


@dataclass(frozen=True, kw_only=True)
class Permit:
    """What the watcher can do for one user on one node."""

    node_id: str
    node: str
    user: str
    how: AccessMethod | None = None
    """By the node's own login, which is theirs; by its key; by sudo; or under a shared login."""
    run: bool = False
    warn: bool = False
    kill: bool = False
    problem: str | None = None
    """Why it cannot run their jobs, with the remedy."""
    login: str | None = None
    """The account for their runs. None is the node's own."""
