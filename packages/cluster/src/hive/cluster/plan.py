"""The node states, and the data classes for a cluster's plan, price and status."""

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
    """The changes that `up` would make, or has made. A plan with no changes is false.

    Attributes:
        launch: The ranks that get a new node.
        start: The stopped nodes to start.
        remove: The nodes whose rank is beyond the spec's size.
        update: The existing nodes that received changed `files`. Only `up` fills this in.
        applies_spec: False for a plan of `start`, whose nodes keep the settings of the last `up`.
    """

    launch: tuple[int, ...] = ()
    start: tuple[Node, ...] = ()
    remove: tuple[Node, ...] = ()
    update: tuple[Node, ...] = ()
    applies_spec: bool = True

    def __bool__(self) -> bool:
        return bool(self.launch or self.start or self.remove or self.update)


@dataclass(frozen=True, kw_only=True)
class Quote:
    """What a cluster will cost once a plan is carried out, in US dollars.

    Attributes:
        details: What the money buys, by subject, such as "type" or "disk".
        hourly_price: The price of all nodes for an hour, or None if it is unknown.
        lifetime: The time until the cluster stops itself, or None if it never does.
        worst_case: The cost of that whole time on the most expensive hardware that the spec allows,
            or None if it is unknown or unlimited.
        warnings: What the user should know before agreeing.
    """

    details: Mapping[str, str] = field(default_factory=dict)
    hourly_price: float | None = None
    lifetime: timedelta | None = None
    worst_case: float | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Status:
    """Who owns a cluster, and what it has cost so far.

    Attributes:
        owner: The identity that launched the cluster, or None if it is unknown.
        mine: Whether the current user may change it without `any_owner`.
        created_at: When its oldest node was launched, or None if that is unknown.
        cost: The cost so far in US dollars, or None if it is unknown.
    """

    owner: str | None = None
    mine: bool = True
    created_at: datetime | None = None
    cost: float | None = None

    def check_owner(self, name: str) -> None:
        """Check that the cluster belongs to the current user.

        Args:
            name: The cluster's name, for the error message.

        Raises:
            RefusedError: A colleague owns the cluster.
        """
        if not self.mine:
            raise RefusedError(
                f"{name} belongs to {self.owner}.",
                remedy="To change it anyway, pass --any-owner. Or use another name.",
            )


def is_off(node: Node) -> bool:
    """Return whether the node is stopped or stopping."""
    return node.state in (STOPPING, STOPPED)


def plan_for(size: int, nodes: Sequence[Node]) -> Plan:
    """Return the plan that turns the existing nodes into `size` running ones."""
    by_rank = {node.rank: node for node in nodes if node.state != LOST}
    ranks = range(size)
    return Plan(
        launch=tuple(rank for rank in ranks if rank not in by_rank),
        start=tuple(node for rank, node in by_rank.items() if rank in ranks and is_off(node)),
        remove=tuple(node for rank, node in by_rank.items() if rank not in ranks),
    )
