"""The difference between a spec and what exists, and what that costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hive.core import Node, RefusedError

PENDING = "pending"
RUNNING = "running"
STOPPING = "stopping"
STOPPED = "stopped"
LOST = "lost"

SPOT = "spot"
"""The label of a node that its provider may take back, and that cannot be stopped."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What `up` would do. It is false if that is nothing."""

    launch: tuple[int, ...] = ()
    """The ranks that get a new node."""
    start: tuple[Node, ...] = ()
    remove: tuple[Node, ...] = ()
    """The nodes beyond the spec's size."""
    update: tuple[Node, ...] = ()
    """The nodes that were there before and got changed `files`. Only `up` fills this in."""
    applies_spec: bool = True
    """False for `start`, whose nodes keep what the last `up` gave them."""

    def __bool__(self) -> bool:
        return bool(self.launch or self.start or self.remove or self.update)


@dataclass(frozen=True, kw_only=True)
class Quote:
    """What a cluster costs once a plan is carried out, in US dollars. None is unknown."""

    details: Mapping[str, str] = field(default_factory=dict)
    """What the money buys, by subject."""
    hourly_price: float | None = None
    lifetime: timedelta | None = None
    """How long until it stops itself. None is never."""
    worst_case: float | None = None
    """The cost of that whole time, on the dearest hardware that the spec allows."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Status:
    """Whose a cluster is, and what it has cost so far, in US dollars. None is unknown."""

    owner: str | None = None
    mine: bool = True
    created_at: datetime | None = None
    cost: float | None = None

    def refuse_anothers(self, name: str) -> None:
        if not self.mine:
            raise RefusedError(
                f"{name} belongs to {self.owner}.",
                remedy="To change it all the same, pass --any-owner. Or use another name.",
            )


def is_off(node: Node) -> bool:
    return node.state in (STOPPING, STOPPED)


def plan_for(size: int, nodes: Sequence[Node]) -> Plan:
    at = {node.rank: node for node in nodes if node.state != LOST}
    ranks = range(size)
    return Plan(
        launch=tuple(rank for rank in ranks if rank not in at),
        start=tuple(node for rank, node in at.items() if rank in ranks and is_off(node)),
        remove=tuple(node for rank, node in at.items() if rank not in ranks),
    )
