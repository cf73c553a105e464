"""Which of the GPUs that are free in a period a request gets."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from hive.reserve.domain.devices import Gpu
from hive.reserve.domain.pool import Pool, PoolNode

Cost = tuple[int, ...]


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

    def cost(node: PoolNode) -> Cost:
        idle = len(node.whole - occupied)
        return (
            node.simulated,
            prefer_node not in (None, node.id),
            max(count - len(node.offered - occupied), 0) if last_resort else 0,
            idle == len(node.whole) > count,  # It would break into a node that is wholly free.
            idle,
        )

    roomy = (node for node in pool.nodes if len(node.offered - unusable) >= count)
    if shape.nodes == 1:
        chosen = _cheapest(roomy, cost, unbeatable=(False, False, 0, False, count))
    else:
        chosen = _alike(sorted(roomy, key=cost), shape.nodes)
    if len(chosen) < shape.nodes:
        return None
    return [gpu for node in chosen for gpu in _best_first(pool, node.offered - unusable)[:count]]


def _cheapest(
    nodes: Iterable[PoolNode], cost: Callable[[PoolNode], Cost], *, unbeatable: Cost
) -> list[PoolNode]:
    """One node, or none. A busy lab usually has an exact fit among its first few."""
    best: list[PoolNode] = []
    lowest = None
    for node in nodes:
        if (price := cost(node)) <= unbeatable:
            return [node]
        if lowest is None or price < lowest:
            best, lowest = [node], price
    return best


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
