"""A seeded month of a busy lab through the real queue, and again first come, first served.

Users differ widely in how much they submit. Jobs take from one GPU to eight nodes, some come in
sweeps, and all end before their limit. Bookings are made hours or days ahead, beside the queue.
Time passes in steps of half an hour.
"""

import argparse
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise

from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.nodes import Gpu, GpuStatus
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.policy import Policy
from hive.reserve.domain.quotas import Use
from hive.reserve.domain.rules import Rules
from hive.reserve.domain.scheduler.entries import Decision, Entry, Slot
from hive.reserve.domain.scheduler.planner import plan
from hive.reserve.domain.scheduler.reservation_table import ReservationTable, SchedulingState
from hive.reserve.domain.spans import DAY, HOUR, Edges, overlap, ticks
from hive.reserve.settings import JobSettings

STEP = HOUR // 2
GPUS_A_NODE = 8
BOOKED_PCT = 10
"""Of all GPU time."""
STARVED = 7 * DAY
SHAPES = {(1, 1): 52, (2, 1): 16, (4, 1): 14, (8, 1): 13, (8, 2): 3.5, (8, 4): 1.2, (8, 8): 0.3}
HOURS = {1: 15, 2: 15, 4: 20, 8: 20, 12: 12, 24: 12, 48: 6}

Discipline = Callable[[SchedulingState, Sequence[Entry]], dict[int, Decision]]


@dataclass(frozen=True)
class Arrival:
    entry: Entry
    takes: int
    is_booking: bool = False

    @property
    def gpus(self) -> int:
        return self.entry.shape.total(self.entry.pool)


@dataclass(frozen=True)
class Lab:
    catalog: Catalog
    arrivals: list[Arrival]
    days: int


@dataclass(frozen=True)
class Outcome:
    utilisation: float
    overlaps: int
    waits: dict[int, int]
    """By job. One that never started is missing."""


def make_lab(*, users: int, nodes: int, days: int, load: int, seed: int) -> Lab:
    """`load` is the percentage of all GPU time that jobs and bookings need."""
    gpus = [
        Gpu(id=f"{node}/{index}", node_id=str(node), node=str(node), index=index)
        for node in range(nodes)
        for index in range(GPUS_A_NODE)
    ]
    catalog = Catalog(nodes={g.node_id: g.node for g in gpus}, gpus={g.id: g for g in gpus})
    demand = _Demand(Pool([GpuStatus(gpu=gpu) for gpu in gpus], expiries={}), users, days, seed)
    arrivals = [*demand.until(load - BOOKED_PCT, demand.jobs)]
    arrivals += demand.until(BOOKED_PCT, demand.booking)
    arrivals.sort(key=lambda one: one.entry.submitted_at)
    numbered = (replace(a, entry=replace(a.entry, id=n, sweep=n)) for n, a in enumerate(arrivals))
    return Lab(catalog, list(numbered), days)


class _Demand:
    def __init__(self, pool: Pool, users: int, days: int, seed: int) -> None:
        self._pool, self._days, self._random = pool, days, random.Random(seed)
        self._users = {f"user{rank}": 1 / rank for rank in range(1, users + 1)}

    def until(self, pct: int, make: Callable[[], list[Arrival]]) -> Iterator[Arrival]:
        left = pct / 100 * len(self._pool.statuses) * self._days * DAY
        while left > 0:
            for arrival in make():
                left -= arrival.gpus * arrival.takes
                yield arrival

    def jobs(self) -> list[Arrival]:
        possible = {s: w for s, w in SHAPES.items() if s[1] <= len(self._pool.nodes)}
        entry = self._entry(*self._random.choices([*possible], [*possible.values()])[0])
        is_sweep = entry.shape.count == 1 and self._random.random() < 0.06
        return [
            Arrival(entry, max(round(entry.length * self._random.uniform(0.2, 1) / STEP), 1) * STEP)
            for _ in range(self._random.randint(10, 40) if is_sweep else 1)
        ]

    def booking(self) -> list[Arrival]:
        entry = self._entry(self._random.choice([1, 1, 2, 4, 8]), 1)
        start = entry.submitted_at + self._random.randint(1, 72) * HOUR
        return [Arrival(replace(entry, not_before=start), entry.length, is_booking=True)]

    def _entry(self, gpus: int, nodes: int) -> Entry:
        draw = self._random
        # Most of it comes by day.
        hour = draw.uniform(9, 19) if draw.random() < 0.7 else draw.uniform(0, 24)
        at = int(draw.randrange(self._days) * DAY + hour * HOUR) // STEP * STEP
        return Entry(
            id=0,
            user=draw.choices([*self._users], [*self._users.values()])[0],
            pool=self._pool,
            shape=Shape(count=gpus, nodes=nodes),
            length=draw.choices([*HOURS], [*HOURS.values()])[0] * HOUR,
            submitted_at=at,
            waiting_since=at,
        )


def fair_share(situation: SchedulingState, queue: Sequence[Entry]) -> dict[int, Decision]:
    return plan(situation, queue, patience=ticks(JobSettings().patience)).decisions


def first_come(situation: SchedulingState, queue: Sequence[Entry]) -> dict[int, Decision]:
    board, decisions = ReservationTable(situation), {}
    for entry in queue:
        if not (slot := board.earliest(entry, board.now, latest=board.now)):
            break
        board.take(entry, slot)
        decisions[entry.id] = Decision("start", slot)
    return decisions


class Simulation:
    def __init__(self, lab: Lab, discipline: Discipline) -> None:
        self._lab, self._discipline = lab, discipline
        self._queue: dict[int, Entry] = {}
        self._held: dict[int, Slot] = {}
        self._used: dict[int, Slot] = {}
        self._past = defaultdict[str, list[Use]](list)
        self._policy = Policy(Rules())

    def run(self) -> Outcome:
        """It goes on after the last arrival, for as long as a job could wait without starving."""
        by_time = defaultdict(list)
        for arrival in self._lab.arrivals:
            by_time[arrival.entry.submitted_at].append(arrival)
        last = self._lab.days * DAY
        for now in count(0, STEP):
            if now >= last + (STARVED if self._queue else 0):
                break
            self._end_what_is_done(now)
            for arrival in by_time[now]:
                self._admit(arrival, now)
            if self._queue:
                self._round(now)
        return self._outcome()

    def _end_what_is_done(self, now: int) -> None:
        for number in [n for n in self._held if n in self._used and self._used[n].end <= now]:
            del self._held[number]
            entry, slot = self._lab.arrivals[number].entry, self._used[number]
            self._past[entry.user] += [(*slot.span, entry.submitted_at)] * len(slot.gpus)

    def _admit(self, arrival: Arrival, now: int) -> None:
        entry = arrival.entry
        if not arrival.is_booking:
            self._queue[entry.id] = entry
        elif slot := ReservationTable(self._situation(now)).earliest(entry, entry.not_before):
            self._held[entry.id] = self._used[entry.id] = slot

    def _round(self, now: int) -> None:
        queue = [replace(e, booked=self._held.get(e.id)) for e in self._queue.values()]
        for number, decision in self._discipline(self._situation(now), queue).items():
            self._held.pop(number, None)
            if decision.slot and decision.action != "wait":
                self._held[number] = decision.slot
            if decision.slot and decision.action == "start":
                del self._queue[number]
                end = decision.slot.start + self._lab.arrivals[number].takes
                self._used[number] = replace(decision.slot, end=end)

    def _situation(self, now: int) -> SchedulingState:
        holds = defaultdict[str, Edges](list)
        uses = defaultdict(list, {user: list(own) for user, own in self._past.items()})
        for number, slot in sorted(self._held.items(), key=lambda item: item[1].start):
            entry = self._lab.arrivals[number].entry
            for gpu in slot.gpus:
                holds[gpu.id] += slot.span
                uses[entry.user].append((*slot.span, entry.submitted_at))
        catalog = self._lab.catalog
        return SchedulingState(
            now=now, catalog=catalog, policy=self._policy, holds=holds, uses=uses
        )

    def _outcome(self) -> Outcome:
        lab, spans = self._lab, defaultdict(list)
        for slot in self._used.values():
            for gpu in slot.gpus:
                spans[gpu.id].append(slot.span)
        month = 0, lab.days * DAY
        busy = sum(overlap(one, month) for own in spans.values() for one in own)
        return Outcome(
            utilisation=busy / (month[1] * len(lab.catalog.gpus)),
            overlaps=sum(a[1] > b[0] for own in spans.values() for a, b in pairwise(sorted(own))),
            waits={
                number: slot.start - lab.arrivals[number].entry.submitted_at
                for number, slot in self._used.items()
                if not lab.arrivals[number].is_booking
            },
        )


def starved(lab: Lab, outcome: Outcome) -> int:
    jobs = (one.entry.id for one in lab.arrivals if not one.is_booking)
    return sum(outcome.waits.get(number, STARVED) >= STARVED for number in jobs)


def figures(lab: Lab, outcome: Outcome) -> dict[str, str]:
    def hours(wanted: Callable[[Arrival], bool]) -> list[float]:
        return sorted(w / HOUR for n, w in outcome.waits.items() if wanted(lab.arrivals[n]))

    every, large = hours(lambda _: True), hours(lambda one: one.entry.shape.nodes > 1)
    light = hours(lambda one: int(one.entry.user.removeprefix("user")) > 20)
    return {
        "GPU time in use": f"{outcome.utilisation:.1%}",
        "median wait": f"{statistics.median(every):.1f} h",
        "mean wait": f"{statistics.mean(every):.1f} h",
        "95th percentile": f"{every[len(every) * 95 // 100]:.1f} h",
        "longest wait": f"{every[-1]:.1f} h",
        "mean, all but the 20 heaviest users": f"{statistics.mean(light or [0]):.1f} h",
        "mean, jobs of several nodes": f"{statistics.mean(large or [0]):.1f} h",
        "longest, jobs of several nodes": f"{max(large, default=0):.1f} h",
        "overlaps (target: 0)": str(outcome.overlaps),
        "waited a week (target: 0)": str(starved(lab, outcome)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"users": 200, "nodes": 32, "days": 30, "load": 85, "seed": 1}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    lab = make_lab(**vars(parser.parse_args()))
    bookings = sum(one.is_booking for one in lab.arrivals)
    jobs, gpus = len(lab.arrivals) - bookings, len(lab.catalog.gpus)
    print(f"{jobs:,} jobs and {bookings:,} bookings on {gpus} GPUs in {lab.days} days")
    ours, theirs = (Simulation(lab, each).run() for each in (fair_share, first_come))
    print(f"{'':38}{'hive':>9}{'first come':>12}")
    for (name, one), other in zip(
        figures(lab, ours).items(), figures(lab, theirs).values(), strict=True
    ):
        print(f"{name:38}{one:>9}{other:>12}")
    return 1 if ours.overlaps or starved(lab, ours) else 0


if __name__ == "__main__":
    sys.exit(main())
