"""The difference between a spec and what exists."""

from collections.abc import Sequence
from dataclasses import dataclass

from hive.core import Node

RUNNING = "running"
STOPPED = "stopped"
LOST = "lost"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What `up` would do. It is false if that is nothing."""

    launch: tuple[int, ...] = ()
    """The ranks that get a new node."""
    start: tuple[Node, ...] = ()
    remove: tuple[Node, ...] = ()
    """The nodes beyond the spec's size."""

    def __bool__(self) -> bool:
        return bool(self.launch or self.start or self.remove)


def plan_for(size: int, nodes: Sequence[Node]) -> Plan:
    at = {node.rank: node for node in nodes if node.state != LOST}
    ranks = range(size)
    return Plan(
        launch=tuple(rank for rank in ranks if rank not in at),
        start=tuple(node for rank, node in at.items() if rank in ranks and node.state == STOPPED),
        remove=tuple(node for rank, node in at.items() if rank not in ranks),
    )
