"""The calendar in memory, on which a round of the queue pencils in one job after another."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from hive.reserve.domain.blackouts import blackouts
from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.placement import Pool, all_of, at_least, place
from hive.reserve.domain.policy import Policy
from hive.reserve.domain.quotas import Allowance, Demand, Excess, Use
from hive.reserve.domain.rules import Grant, Maintenance, Quota
from hive.reserve.domain.scheduler.entries import Entry, Slot
from hive.reserve.domain.spans import DAY, HOUR, NEVER, Edges, edges, merged

REACH = 366 * DAY
CLEARING = HOUR // 60
"""How soon a process is expected to leave a GPU whose time is over."""

Lanes = list[Edges]
"""What keeps one GPU from being had. Within each list, the spans are in order and apart."""


@dataclass(frozen=True, kw_only=True)
class SchedulingState:
    now: int
    catalog: Catalog
    policy: Policy
    maintenance: Sequence[Maintenance] = ()
    holds: Mapping[str, Edges]
    """Of each GPU, from now on and in order."""
    uses: Mapping[str, Sequence[Use]]
    """Of each user, from eight days ago on."""
    occupied: frozenset[str] = frozenset()
    """GPUs that a process is on, which nothing may start on at this moment."""
    doubtful: frozenset[str] = frozenset()
    """GPUs of which no calendar can tell when they will be free."""


@dataclass(frozen=True, eq=False)
class _View:
    """The board for the jobs that have the same pool and the same grants."""

    nodes: dict[str, dict[str, Lanes]]
    """By the ids of the node and the GPU."""


class ReservationTable:
    def __init__(self, situation: SchedulingState) -> None:
        self.now = situation.now
        self.policy = situation.policy
        self._situation = situation
        self._holds = defaultdict(list, {gpu: list(own) for gpu, own in situation.holds.items()})
        self._uses = defaultdict(list, {user: list(own) for user, own in situation.uses.items()})
        self._views: dict[tuple[Pool, tuple[Grant, ...] | None, frozenset[str]], _View] = {}
        self._closures: dict[tuple[Pool, tuple[Grant, ...] | None], dict[str, Lanes]] = {}
        # For each node, what was asked since it last changed. A sweep asks the same many times.
        self._answers = defaultdict[str, dict[tuple[_View, int, int], tuple[int, int]]](dict)

    def earliest(self, entry: Entry, start: int, *, latest: int = NEVER) -> Slot | None:
        """The first slot from `start` on that the holds, the closures and the quotas allow."""
        view, count = self._view(entry), entry.shape.count or 0
        latest = min(latest, self.now + REACH)
        nodes = [
            partial(self._on_node, node_id, view, count, entry.length)
            for node_id, gpus in view.nodes.items()
            if len(gpus) >= count
        ]
        room = at_least(entry.shape.nodes, nodes, latest=latest)
        start = all_of([room, *(one.fit for one in self._allowances(entry))], latest=latest)(start)
        if start > latest:
            return None
        return Slot(self._place(entry, view, start), start, start + entry.length)

    def excess(self, entry: Entry) -> Excess | None:
        """The first quota that starting it now would break."""
        return next(filter(None, (one.excess(self.now) for one in self._allowances(entry))), None)

    def are_ready(self, gpus: Iterable[Gpu], entry: Entry) -> bool:
        situation = self._situation
        unready = situation.occupied | situation.doubtful | entry.avoid
        return all(gpu.id in entry.pool.statuses and gpu.id not in unready for gpu in gpus)

    def free_until(self, entry: Entry, gpus: Sequence[Gpu], start: int) -> int:
        """When the first of these is next booked or closed, whatever runs on it now."""
        closed = self._closed(entry.pool, self.policy.terms(entry.user).grants)
        lanes = (lane for gpu in gpus for lane in self._lanes(gpu.id, closed))
        return min(_next_taken(lane, start) for lane in lanes)

    def take(self, entry: Entry, slot: Slot) -> None:
        for gpu in slot.gpus if slot.start < slot.end else ():
            for edge in slot.span:
                insort(self._holds[gpu.id], edge)
            self._uses[entry.user].append((*slot.span, entry.submitted_at))
            self._answers.pop(gpu.node_id, None)

    def give_back(self, entry: Entry, slot: Slot) -> None:
        for gpu in slot.gpus:
            for edge in slot.span:
                self._holds[gpu.id].remove(edge)
            self._uses[entry.user].remove((*slot.span, entry.submitted_at))
            self._answers.pop(gpu.node_id, None)

    def _on_node(self, node_id: str, view: _View, count: int, length: int, start: int) -> int:
        answers = self._answers[node_id]
        asked, answer = answers.get((view, count, length), (NEVER, 0))
        if asked <= start <= answer:
            return answer
        answer, gpus = start, view.nodes[node_id].values()
        while (later := sorted([_fit(one, answer, length) for one in gpus])[count - 1]) > answer:
            answer = later
        answers[view, count, length] = start, answer
        return answer

    def _place(self, entry: Entry, view: _View, start: int) -> tuple[Gpu, ...]:
        count, length = entry.shape.count or 0, entry.length
        free = {
            gpu
            for node_id, gpus in view.nodes.items()
            if len(gpus) >= count and self._on_node(node_id, view, count, length, start) == start
            for gpu, lanes in gpus.items()
            if _fit(lanes, start, length) == start
        }
        unusable = entry.pool.statuses.keys() - free
        gpus = place(entry.shape, entry.pool, unusable=unusable, prefer_node=entry.prefer_node)
        assert gpus
        return tuple(gpus)

    def _view(self, entry: Entry) -> _View:
        situation, grants = self._situation, self.policy.terms(entry.user).grants
        if view := self._views.get(key := (entry.pool, grants, entry.avoid)):
            return view
        closed, clearing = self._closed(entry.pool, grants), [self.now, self.now + CLEARING]
        usable = entry.pool.statuses.keys() - situation.doubtful - entry.pool.broken - entry.avoid
        lanes = {gpu: self._lanes(gpu, closed) for gpu in usable}
        for gpu in usable & situation.occupied:
            lanes[gpu].append(clearing)
        nodes = {node.id: {g: lanes[g] for g in node.offered & usable} for node in entry.pool.nodes}
        return self._views.setdefault(key, _View(nodes))

    def _lanes(self, gpu_id: str, closed: Mapping[str, Lanes]) -> Lanes:
        family = self._situation.catalog.with_relatives([gpu_id])
        return [*(self._holds[member] for member in family), *closed.get(gpu_id, ())]

    def _closed(self, pool: Pool, grants: tuple[Grant, ...] | None) -> dict[str, Lanes]:
        if (pool, grants) not in self._closures:
            found = self._closures[pool, grants] = defaultdict(list)
            within, situation = (self.now, self.now + 2 * REACH), self._situation
            for blackout in blackouts(
                pool,
                within,
                catalog=situation.catalog,
                grants=grants,
                maintenance=situation.maintenance,
            ):
                lane = edges(merged(blackout.spans))
                for gpu_id in blackout.gpus:
                    found[gpu_id].append(lane)
        return self._closures[pool, grants]

    def _allowances(self, entry: Entry) -> list[Allowance]:
        gpus = entry.shape.total(entry.pool)
        demand = Demand(gpus=gpus, length=entry.length, made_at=entry.submitted_at)
        return [
            Allowance(quota, self._counted(quota, entry.user), demand, now=self.now)
            for quota in self.policy.terms(entry.user).quotas
        ]

    def _counted(self, quota: Quota, user: str) -> list[Use]:
        if not quota.pooled:
            return self._uses[user]
        members = (name for name in self._uses if self.policy.applies(quota.audience, name))
        return [use for name in members for use in self._uses[name]]


def _fit(lanes: Lanes, start: int, length: int) -> int:
    """A `search.Fit` for lanes that keep changing."""
    for lane in lanes:
        at, last = bisect_right(lane, start) & ~1, len(lane)  # The first span not over by then.
        while at < last and lane[at] < start + length:
            start = lane[at + 1]
            at += 2
    return start


def _next_taken(lane: Edges, start: int) -> int:
    at = bisect_right(lane, start) & ~1
    return max(lane[at], start) if at < len(lane) else NEVER
