"""An in-memory copy of the calendar, in which a scheduling round reserves slots for jobs."""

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

HORIZON = 366 * DAY
"""How far ahead the scheduler searches for a slot."""
EXIT_DELAY = HOUR // 60
"""How soon a process is expected to leave a GPU whose booking is over."""

Lanes = list[Edges]
"""The lists of spans in which one GPU is unavailable. Each list is sorted, without overlaps."""


@dataclass(frozen=True, kw_only=True)
class SchedulingState:
    """What a scheduling round knows about the calendar and the GPUs."""

    now: int
    catalog: Catalog
    policy: Policy
    maintenance: Sequence[Maintenance] = ()
    holds: Mapping[str, Edges]
    """The sorted holds of each GPU from now on, by GPU id."""
    uses: Mapping[str, Sequence[Use]]
    """The holds of each user, from eight days ago on."""
    occupied: frozenset[str] = frozenset()
    """The GPUs that have a process on them, so that nothing may start there right now."""
    unpredictable: frozenset[str] = frozenset()
    """The GPUs for which the calendar cannot predict when they will be free."""


@dataclass(frozen=True, eq=False)
class _View:
    """The part of the table that jobs with the same pool and the same grants can use."""

    nodes: dict[str, dict[str, Lanes]]
    """The lanes of each usable GPU, by node id and then by GPU id."""


class ReservationTable:
    """The holds, blackouts and quota use of all GPUs, with a round's tentative slots added."""

    def __init__(self, state: SchedulingState) -> None:
        self.now = state.now
        self.policy = state.policy
        self._state = state
        self._holds = defaultdict(list, {gpu: list(items) for gpu, items in state.holds.items()})
        self._uses = defaultdict(list, {user: list(items) for user, items in state.uses.items()})
        self._views: dict[tuple[Pool, tuple[Grant, ...] | None, frozenset[str]], _View] = {}
        self._blackout_cache: dict[tuple[Pool, tuple[Grant, ...] | None], dict[str, Lanes]] = {}
        # Search results for each node, until it changes. A sweep repeats one search many times.
        self._fit_cache = defaultdict[str, dict[tuple[_View, int, int], tuple[int, int]]](dict)

    def earliest(self, entry: Entry, start: int, *, latest: int = NEVER) -> Slot | None:
        """Return the first slot from `start` on that holds, blackouts and quotas allow."""
        view, count = self._view(entry), entry.shape.count or 0
        latest = min(latest, self.now + HORIZON)
        nodes = [
            partial(self._fit_on_node, node_id, view, count, entry.length)
            for node_id, gpus in view.nodes.items()
            if len(gpus) >= count
        ]
        room = at_least(entry.shape.nodes, nodes, latest=latest)
        start = all_of(
            [room, *(allowance.fit for allowance in self._allowances(entry))], latest=latest
        )(start)
        if start > latest:
            return None
        return Slot(self._place(entry, view, start), start, start + entry.length)

    def excess(self, entry: Entry) -> Excess | None:
        """Return the first quota excess that starting the job now would cause, if any."""
        return next(
            filter(None, (allowance.excess(self.now) for allowance in self._allowances(entry))),
            None,
        )

    def are_ready(self, gpus: Iterable[Gpu], entry: Entry) -> bool:
        """Return whether the job could start on all of these GPUs right now."""
        state = self._state
        unready = state.occupied | state.unpredictable | entry.avoid
        return all(gpu.id in entry.pool.statuses and gpu.id not in unready for gpu in gpus)

    def free_until(self, entry: Entry, gpus: Sequence[Gpu], start: int) -> int:
        """Return when one of these GPUs is next booked or blacked out, ignoring processes."""
        blocked = self._blackouts(entry.pool, self.policy.terms(entry.user).grants)
        lanes = (lane for gpu in gpus for lane in self._lanes(gpu.id, blocked))
        return min(_next_taken(lane, start) for lane in lanes)

    def take(self, entry: Entry, slot: Slot) -> None:
        """Reserve a slot for a job, and count it against its user's quotas."""
        for gpu in slot.gpus if slot.start < slot.end else ():
            for edge in slot.span:
                insort(self._holds[gpu.id], edge)
            self._uses[entry.user].append((*slot.span, entry.submitted_at))
            self._fit_cache.pop(gpu.node_id, None)

    def give_back(self, entry: Entry, slot: Slot) -> None:
        """Remove a job's slot from the table and from its user's quota use."""
        for gpu in slot.gpus:
            for edge in slot.span:
                self._holds[gpu.id].remove(edge)
            self._uses[entry.user].remove((*slot.span, entry.submitted_at))
            self._fit_cache.pop(gpu.node_id, None)

    def _fit_on_node(self, node_id: str, view: _View, count: int, length: int, start: int) -> int:
        answers = self._fit_cache[node_id]
        asked, answer = answers.get((view, count, length), (NEVER, 0))
        if asked <= start <= answer:
            return answer
        answer, gpus = start, view.nodes[node_id].values()
        while (
            later := sorted([_fit(lanes, answer, length) for lanes in gpus])[count - 1]
        ) > answer:
            answer = later
        answers[view, count, length] = start, answer
        return answer

    def _place(self, entry: Entry, view: _View, start: int) -> tuple[Gpu, ...]:
        count, length = entry.shape.count or 0, entry.length
        free = {
            gpu
            for node_id, gpus in view.nodes.items()
            if len(gpus) >= count
            and self._fit_on_node(node_id, view, count, length, start) == start
            for gpu, lanes in gpus.items()
            if _fit(lanes, start, length) == start
        }
        unusable = entry.pool.statuses.keys() - free
        gpus = place(entry.shape, entry.pool, unusable=unusable, prefer_node=entry.prefer_node)
        assert gpus
        return tuple(gpus)

    def _view(self, entry: Entry) -> _View:
        state, grants = self._state, self.policy.terms(entry.user).grants
        if view := self._views.get(key := (entry.pool, grants, entry.avoid)):
            return view
        blocked, until_exit = self._blackouts(entry.pool, grants), [self.now, self.now + EXIT_DELAY]
        usable = entry.pool.statuses.keys() - state.unpredictable - entry.pool.broken - entry.avoid
        lanes = {gpu: self._lanes(gpu, blocked) for gpu in usable}
        for gpu in usable & state.occupied:
            lanes[gpu].append(until_exit)
        nodes = {node.id: {g: lanes[g] for g in node.offered & usable} for node in entry.pool.nodes}
        return self._views.setdefault(key, _View(nodes))

    def _lanes(self, gpu_id: str, blocked: Mapping[str, Lanes]) -> Lanes:
        family = self._state.catalog.with_relatives([gpu_id])
        return [*(self._holds[member] for member in family), *blocked.get(gpu_id, ())]

    def _blackouts(self, pool: Pool, grants: tuple[Grant, ...] | None) -> dict[str, Lanes]:
        if (pool, grants) not in self._blackout_cache:
            lanes = self._blackout_cache[pool, grants] = defaultdict(list)
            within, state = (self.now, self.now + 2 * HORIZON), self._state
            for blackout in blackouts(
                pool,
                within,
                catalog=state.catalog,
                grants=grants,
                maintenance=state.maintenance,
            ):
                lane = edges(merged(blackout.spans))
                for gpu_id in blackout.gpus:
                    lanes[gpu_id].append(lane)
        return self._blackout_cache[pool, grants]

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
    """Move `start` past the spans in its way, as a `placement.Fit` for lanes that keep changing."""
    for lane in lanes:
        at, last = bisect_right(lane, start) & ~1, len(lane)  # The first span that ends later.
        while at < last and lane[at] < start + length:
            start = lane[at + 1]
            at += 2
    return start


def _next_taken(lane: Edges, start: int) -> int:
    at = bisect_right(lane, start) & ~1
    return max(lane[at], start) if at < len(lane) else NEVER
