"""Placement: which free GPUs a request gets, and the earliest start at which it fits."""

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
    """The ids of the GPUs that `--on` and `--except` select."""

    selected: frozenset[str]
    on_named_nodes: frozenset[str] = frozenset()
    """The GPUs that a selector other than `all` selects."""
    named: frozenset[str] = frozenset()
    """The GPUs that are selected individually, as with `gpu01/0`."""
    real_gpus_exist: bool = False
    """Whether the inventory has any real GPU, selected or not."""


@dataclass(frozen=True, kw_only=True)
class PoolNode:
    """A node of a pool, with the ids of the GPUs that it offers."""

    id: str
    offered: frozenset[str]
    whole: frozenset[str]
    """All of its GPUs, offered or not. A split GPU counts only through its slices."""
    model: str | None
    simulated: bool


class Pool:
    """The GPUs from which one request may choose, grouped by node and by condition."""

    def __init__(
        self,
        offered: Sequence[GpuStatus],
        *,
        everything: Sequence[GpuStatus] = (),
        expiries: Mapping[str, datetime],
    ) -> None:
        """Index the offered GPUs.

        `everything` also has the other GPUs of their nodes. `expiries` has the time at which each
        node shuts down, by node id.
        """
        self.statuses = {status.gpu.id: status for status in offered}
        self.everything = everything or offered
        whole = _by_node(self.everything)
        self.nodes = [
            _node(on_node, whole[node_id]) for node_id, on_node in _by_node(offered).items()
        ]
        self.expiries = [(node, expiries[node.id]) for node in self.nodes if node.id in expiries]
        self.broken = _ids(
            status for status in self.everything if status.condition in ("broken", "split")
        )
        self.unread = _ids(status for status in self.everything if status.condition == "unknown")
        self.in_use = _ids(status for status in self.everything if status.users)
        self._used_only_by: defaultdict[str, set[str]] = defaultdict(set)
        for status in offered:
            if len(status.users) == 1:
                self._used_only_by[status.users[0]].add(status.gpu.id)
        self._by_grants: dict[tuple[Grant, ...], dict[tuple[Grant, ...], frozenset[str]]] = {}

    def busy(self, own_names: Collection[str]) -> frozenset[str]:
        """Return the ids of the GPUs that have a process of a user other than `own_names`."""
        return self.in_use.difference(*(self._used_only_by.get(name, ()) for name in own_names))

    def by_grants(self, grants: tuple[Grant, ...]) -> dict[tuple[Grant, ...], frozenset[str]]:
        """Return the ids of the pool's GPUs, grouped by the grants that include them."""
        if (grouped := self._by_grants.get(grants)) is None:
            groups = defaultdict(list)
            for status in self.statuses.values():
                groups[tuple(grant.hardware.includes(status.gpu) for grant in grants)].append(
                    status
                )
            grouped = self._by_grants[grants] = {
                tuple(grant for grant, included in zip(grants, key, strict=True) if included): _ids(
                    group
                )
                for key, group in groups.items()
            }
        return grouped


def candidates(statuses: Iterable[GpuStatus], scope: Scope) -> list[GpuStatus]:
    """Return the selected GPUs that a request may be given.

    A simulated GPU or a MIG slice does not stand in for a real, whole GPU unless it is named.
    """
    selected = [
        status
        for status in statuses
        if status.gpu.id in scope.selected
        and not (
            status.gpu.simulated
            and scope.real_gpus_exist
            and status.gpu.id not in scope.on_named_nodes
        )
    ]
    if any(status.gpu.parent is None and status.condition != "split" for status in selected):
        return [
            status
            for status in selected
            if status.gpu.parent is None or status.gpu.id in scope.named
        ]
    return selected


def gpu_matches(gpu: Gpu, *, model: str | None, min_memory_mib: int | None) -> bool:
    """Return whether a GPU has the model and memory asked for. An unknown value never matches."""
    if min_memory_mib and (gpu.memory_total_mib or 0) < min_memory_mib * _REPORTED_SHARE:
        return False
    return not model or all(_has_word(gpu.model or "", word) for word in _words(model))


def _has_word(model: str, word: str) -> bool:
    """Return whether a word is part of a model's name.

    `a10` is not in `A100`, nor `l4` in `L40S`, but `rtx4090` is in `GeForce RTX 4090`.
    """
    letters = r"[\W_]*".join(map(re.escape, word))
    ending = r"(?![0-9])" if word[-1].isdigit() else ""
    return bool(re.search(rf"(?<![a-z0-9]){letters}{ending}", model, re.IGNORECASE))


def _words(model: str) -> list[str]:
    return re.findall(r"[^\W_]+", model) or [model]


def _by_node(statuses: Iterable[GpuStatus]) -> dict[str, list[GpuStatus]]:
    nodes = defaultdict(list)
    for status in statuses:
        if status.condition != "split":
            nodes[status.gpu.node_id].append(status)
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
    return frozenset(status.gpu.id for status in statuses)


Cost = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Shape:
    """How many GPUs a request needs, on how many nodes."""

    count: int | None
    """The number of GPUs on each node. None is every GPU of the pool."""
    nodes: int = 1

    def total(self, pool: Pool) -> int:
        """Return the number of GPUs needed on all nodes together."""
        return len(pool.statuses) if self.count is None else self.count * self.nodes


def place(
    shape: Shape,
    pool: Pool,
    *,
    unusable: AbstractSet[str],
    last_resort: AbstractSet[str] = frozenset(),
    prefer_node: str | None = None,
) -> list[Gpu] | None:
    """Choose all the GPUs that the shape asks for, or return None if there are too few.

    It prefers the fullest node that has room, which keeps whole nodes free for large requests. GPUs
    in `last_resort` are avoided where possible.
    """
    if (count := shape.count) is None:
        all_gpus = [status.gpu for status in pool.statuses.values()]
        return all_gpus if unusable.isdisjoint(pool.statuses) else None
    occupied = unusable | last_resort

    def cost(node: PoolNode) -> Cost:
        idle = len(node.whole - occupied)
        return (
            node.simulated,
            prefer_node not in (None, node.id),
            max(count - len(node.offered - occupied), 0) if last_resort else 0,
            idle == len(node.whole) > count,  # It would fragment a completely free node.
            idle,
        )

    with_room = (node for node in pool.nodes if len(node.offered - unusable) >= count)
    if shape.nodes == 1:
        chosen = _cheapest(with_room, cost, unbeatable=(False, False, 0, False, count))
    else:
        chosen = _prefer_same_model(sorted(with_room, key=cost), shape.nodes)
    if len(chosen) < shape.nodes:
        return None
    return [gpu for node in chosen for gpu in _best_first(pool, node.offered - unusable)[:count]]


def _cheapest(
    nodes: Iterable[PoolNode], cost: Callable[[PoolNode], Cost], *, unbeatable: Cost
) -> list[PoolNode]:
    """Return a list of the node with the lowest cost, or an empty list.

    It stops at a cost of `unbeatable`, since a busy lab usually has an exact fit early on.
    """
    best: list[PoolNode] = []
    lowest = None
    for node in nodes:
        if (price := cost(node)) <= unbeatable:
            return [node]
        if lowest is None or price < lowest:
            best, lowest = [node], price
    return best


def _prefer_same_model(best_first: list[PoolNode], count: int) -> list[PoolNode]:
    """Return nodes of one model if there are enough, since a job runs at its slowest's pace."""
    by_model = defaultdict(list)
    for node in best_first:
        if node.simulated == best_first[0].simulated:
            by_model[node.model].append(node)
            if len(by_model[node.model]) == count:
                return by_model[node.model]
    return best_first[:count]


def _best_first(pool: Pool, ids: AbstractSet[str]) -> list[Gpu]:
    statuses = [pool.statuses[gpu_id] for gpu_id in ids]
    statuses.sort(
        key=lambda status: (status.condition != "ready", bool(status.users), status.gpu.position)
    )
    return [status.gpu for status in statuses]


Fit = Callable[[int], int]
"""A search step that takes a start time and returns it unchanged if it is feasible.

For any other start it returns a later one, and never skips a feasible start.
"""


def avoiding(taken: Edges, length: int) -> Fit:
    """Return a `Fit` for the starts from which `length` passes without touching a taken span.

    With the starts and the ends each sorted, a gap lies between the n-th end and the next start,
    even if the spans overlap.
    """
    between = zip([0, *sorted(taken[1::2])], [*sorted(taken[::2]), NEVER], strict=True)
    windows = [(closes - length, opens) for opens, closes in between if closes - opens >= length]

    def fit(start: int) -> int:
        following = bisect_left(windows, (start,))
        return max(start, windows[following][1]) if following < len(windows) else NEVER

    return fit


def at_least(count: int, fits: Sequence[Fit], *, latest: int) -> Fit:
    """Return a `Fit` for the starts that `count` of the fits accept. It gives up past `latest`.

    No start before the `count`-th smallest answer is feasible, so it jumps there until that stops
    moving. It caches the answers, so it must be called with starts in rising order.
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
    """Return a `Fit` for the starts that all of the fits accept."""
    return fits[0] if len(fits) == 1 else at_least(len(fits), fits, latest=latest)
