"""Chooses GPUs: which of the free ones a request gets, and the earliest start that suits it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from datetime import datetime

from hive.reserve.domain.nodes import Gpu, GpuStatus
from hive.reserve.domain.rules import Grant
from hive.reserve.domain.spans import NEVER, Edges

# Cards report less than they are sold as: 79.6 GiB for 80 GB, and with ECC 45 GiB for 48 GB.
_REPORTED_SHARE = 0.93


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What `--on` and `--except` came to, as ids."""

    selected: frozenset[str]
    on_named_nodes: frozenset[str] = frozenset()
    """Selected by something other than `all`."""
    named: frozenset[str] = frozenset()
    """Selected one by one, as with `gpu01/0`."""
    real_gpus_exist: bool = False
    """Anywhere in the inventory, selected or not."""


@dataclass(frozen=True, kw_only=True)
class PoolNode:
    id: str
    offered: frozenset[str]
    whole: frozenset[str]
    """All that it has, on offer or not. A split GPU counts only through its slices."""
    model: str | None
    simulated: bool


class Pool:
    def __init__(
        self,
        offered: Sequence[GpuStatus],
        *,
        everything: Sequence[GpuStatus] = (),
        expiries: Mapping[str, datetime],
    ) -> None:
        """`everything` has the nodes' other GPUs too, and `expiries` is by node id."""
        self.statuses = {one.gpu.id: one for one in offered}
        self.everything = everything or offered
        whole = _by_node(self.everything)
        self.nodes = [_node(own, whole[node_id]) for node_id, own in _by_node(offered).items()]
        self.expiries = [(node, expiries[node.id]) for node in self.nodes if node.id in expiries]
        self.broken = _ids(one for one in self.everything if one.condition in ("broken", "split"))
        self.unread = _ids(one for one in self.everything if one.condition == "unknown")
        self.in_use = _ids(one for one in self.everything if one.users)
        self._used_only_by: defaultdict[str, set[str]] = defaultdict(set)
        for one in offered:
            if len(one.users) == 1:
                self._used_only_by[one.users[0]].add(one.gpu.id)
        self._classes: dict[tuple[Grant, ...], dict[tuple[Grant, ...], frozenset[str]]] = {}

    def busy(self, own_names: Collection[str]) -> frozenset[str]:
        """Those with a process that is not under one of these names."""
        return self.in_use.difference(*(self._used_only_by.get(name, ()) for name in own_names))

    def by_grants(self, grants: tuple[Grant, ...]) -> dict[tuple[Grant, ...], frozenset[str]]:
        """Its GPUs, grouped by which of the grants include them."""
        if (classes := self._classes.get(grants)) is None:
            places = defaultdict(list)
            for one in self.statuses.values():
                places[tuple(grant.hardware.includes(one.gpu) for grant in grants)].append(one)
            classes = self._classes[grants] = {
                tuple(grant for grant, has in zip(grants, key, strict=True) if has): _ids(own)
                for key, own in places.items()
            }
        return classes


def candidates(statuses: Iterable[GpuStatus], scope: Scope) -> list[GpuStatus]:
    """The selected GPUs, less those that must not stand in unasked for a real, whole one."""
    found = [
        one
        for one in statuses
        if one.gpu.id in scope.selected
        and not (
            one.gpu.simulated and scope.real_gpus_exist and one.gpu.id not in scope.on_named_nodes
        )
    ]
    if any(one.gpu.parent is None and one.condition != "split" for one in found):
        return [one for one in found if one.gpu.parent is None or one.gpu.id in scope.named]
    return found


def suits(gpu: Gpu, *, model: str | None, min_memory_mib: int | None) -> bool:
    """What is unknown does not suit."""
    if min_memory_mib and (gpu.memory_total_mib or 0) < min_memory_mib * _REPORTED_SHARE:
        return False
    return not model or all(_has_word(gpu.model or "", word) for word in _words(model))


def _has_word(model: str, word: str) -> bool:
    """`a10` is not in `A100`, nor `l4` in `L40S`, but `rtx4090` is in `GeForce RTX 4090`."""
    letters = r"[\W_]*".join(map(re.escape, word))
    ending = r"(?![0-9])" if word[-1].isdigit() else ""
    return bool(re.search(rf"(?<![a-z0-9]){letters}{ending}", model, re.IGNORECASE))


def _words(model: str) -> list[str]:
    return re.findall(r"[^\W_]+", model) or [model]


def _by_node(statuses: Iterable[GpuStatus]) -> dict[str, list[GpuStatus]]:
    nodes = defaultdict(list)
    for one in statuses:
        if one.condition != "split":
            nodes[one.gpu.node_id].append(one)
    return nodes


def _node(offered: list[GpuStatus], whole: list[GpuStatus]) -> PoolNode:
    first = offered[0].gpu
    return PoolNode(
        id=first.node_id,
        offered=_ids(offered),
        whole=_ids(whole),
        model=first.model,
        simulated=first.simulated,
    )


def _ids(statuses: Iterable[GpuStatus]) -> frozenset[str]:
    return frozenset(one.gpu.id for one in statuses)


Cost = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Shape:
    count: int | None
    """On each node. None is every GPU of the pool."""
    nodes: int = 1

    def total(self, pool: Pool) -> int:
        return len(pool.statuses) if self.count is None else self.count * self.nodes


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
        every = [one.gpu for one in pool.statuses.values()]
        return every if unusable.isdisjoint(pool.statuses) else None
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
    found = [pool.statuses[gpu_id] for gpu_id in ids]
    found.sort(key=lambda one: (one.condition != "ready", bool(one.users), one.gpu.position))
    return [one.gpu for one in found]


Fit = Callable[[int], int]
"""Gives back a start that suits. For any other it gives a later one, and skips none that suits."""


def avoiding(taken: Edges, length: int) -> Fit:
    """Suits the starts from which `length` passes without touching any of the spans.

    With the starts and the ends each in order, a gap lies between the n-th end and the next start,
    even if the spans overlap.
    """
    between = zip([0, *sorted(taken[1::2])], [*sorted(taken[::2]), NEVER], strict=True)
    windows = [(closes - length, opens) for opens, closes in between if closes - opens >= length]

    def fit(start: int) -> int:
        following = bisect_left(windows, (start,))
        return max(start, windows[following][1]) if following < len(windows) else NEVER

    return fit


def at_least(count: int, fits: Sequence[Fit], *, latest: int) -> Fit:
    """Suits the starts that suit `count` of the fits. It stops looking once it is past `latest`.

    No start before the `count`-th smallest answer can suit, so it jumps there until that stops
    moving. It must be asked about starts in rising order, since it remembers the answers.
    """
    answers = [0] * len(fits)

    def fit(start: int) -> int:
        if count > len(fits):
            return NEVER
        while start <= latest:
            answers[:] = [a if a > start else f(start) for a, f in zip(answers, fits, strict=True)]
            if (later := sorted(answers)[count - 1]) == start:
                break
            start = later
        return start

    return fit


def all_of(fits: Sequence[Fit], *, latest: int) -> Fit:
    return fits[0] if len(fits) == 1 else at_least(len(fits), fits, latest=latest)
