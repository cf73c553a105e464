"""Which of the GPUs that are free in a period a request gets."""

from collections import defaultdict
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from hive.reserve.domain.devices import Gpu
from hive.reserve.domain.pool import Pool, PoolNode


@dataclass(frozen=True, kw_only=True)
class Shape:
    count: int | None
    """On each node. None is every GPU of the pool."""
    nodes: int = 1

    def total(self, pool: Pool) -> int:
        return len(pool.sightings) if self.count is None else self.count * self.nodes


def place(
    shape: Shape,
    pool: Pool,
    *,
    unusable: AbstractSet[str],
    last_resort: AbstractSet[str] = frozenset(),
    prefer_node: str | None = None,
) -> list[Gpu] | None:
    """All that the shape asks for, or None."""
    if (count := shape.count) is None:
        every = [one.gpu for one in pool.sightings.values()]
        return every if unusable.isdisjoint(pool.sightings) else None
    occupied = unusable | last_resort

    def cost(node: PoolNode) -> tuple[int, ...]:
        idle = len(node.whole - occupied)
        return (
            node.simulated,
            node.id != prefer_node,
            max(count - len(node.offered - occupied), 0) if last_resort else 0,
            idle == len(node.whole) > count,  # It would break into a node that is wholly free.
            idle,
        )

    roomy = [node for node in pool.nodes if len(node.offered - unusable) >= count]
    if len(roomy) < shape.nodes:
        return None
    chosen = _alike(sorted(roomy, key=cost), shape.nodes)
    return [gpu for node in chosen for gpu in _best_first(pool, node.offered - unusable)[:count]]


def _alike(best_first: list[PoolNode], count: int) -> list[PoolNode]:
    """Nodes of one model if there are enough, since a job runs at the pace of its slowest."""
    by_model = defaultdict(list)
    for node in best_first:
        if node.simulated == best_first[0].simulated:
            by_model[node.model].append(node)
            if len(by_model[node.model]) == count:
                return by_model[node.model]
    return best_first[:count]


def _best_first(pool: Pool, ids: AbstractSet[str]) -> list[Gpu]:
    found = [pool.sightings[gpu_id] for gpu_id in ids]
    found.sort(key=lambda one: (one.condition != "ready", bool(one.users), one.gpu.position))
    return [one.gpu for one in found]
