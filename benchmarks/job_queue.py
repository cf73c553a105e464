"""Simulates a busy lab's month with hive's scheduler, and with first come, first served.

The workload is random but seeded. Users differ widely in how much they submit. Jobs take from one
GPU to eight nodes, some come in sweeps, and all end within their time limit. Bookings are made
hours or days ahead, outside the queue. Time passes in steps of half an hour.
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
GPUS_PER_NODE = 8
BOOKED_PCT = 10
"""The percentage of all GPU time that bookings ask for."""
STARVATION_WAIT = 7 * DAY
SHAPES = {(1, 1): 52, (2, 1): 16, (4, 1): 14, (8, 1): 13, (8, 2): 3.5, (8, 4): 1.2, (8, 8): 0.3}
HOURS = {1: 15, 2: 15, 4: 20, 8: 20, 12: 12, 24: 12, 48: 6}

Scheduler = Callable[[SchedulingState, Sequence[Entry]], dict[int, Decision]]


@dataclass(frozen=True)
class Arrival:
    """A job or booking that a user submits, with the number of ticks for which it really runs."""

    entry: Entry
    runtime: int
    is_booking: bool = False

    @property
    def gpus(self) -> int:
        """The number of GPUs that it needs on all its nodes together."""
        return self.entry.shape.total(self.entry.pool)


@dataclass(frozen=True)
class Workload:
    """A lab's GPUs, and everything that is submitted to them over a number of days."""

    catalog: Catalog
    arrivals: list[Arrival]
    days: int


@dataclass(frozen=True)
class Outcome:
    """The GPU utilisation, double bookings and waiting times of one simulation."""

    utilisation: float
    overlaps: int
    waits: dict[int, int]
    """The wait in ticks, by job id. A job that never started has no entry."""


def make_lab(*, users: int, nodes: int, days: int, load: int, seed: int) -> Workload:
    """Generate a lab's GPUs and a random workload for them.

    `load` is the percentage of all GPU time that jobs and bookings need together.
    """
    gpus = [
        Gpu(id=f"{node}/{index}", node_id=str(node), node=str(node), index=index)
        for node in range(nodes)
        for index in range(GPUS_PER_NODE)
    ]
    catalog = Catalog(nodes={g.node_id: g.node for g in gpus}, gpus={g.id: g for g in gpus})
    demand = _Demand(Pool([GpuStatus(gpu=gpu) for gpu in gpus], expiries={}), users, days, seed)
    arrivals = [*demand.until(load - BOOKED_PCT, demand.jobs)]
    arrivals += demand.until(BOOKED_PCT, demand.booking)
    arrivals.sort(key=lambda arrival: arrival.entry.submitted_at)
    numbered = (replace(a, entry=replace(a.entry, id=n, sweep=n)) for n, a in enumerate(arrivals))
    return Workload(catalog, list(numbered), days)


class _Demand:
    def __init__(self, pool: Pool, users: int, days: int, seed: int) -> None:
        self._pool, self._days, self._random = pool, days, random.Random(seed)
        self._users = {f"user{rank}": 1 / rank for rank in range(1, users + 1)}

    def until(self, pct: int, make: Callable[[], list[Arrival]]) -> Iterator[Arrival]:
        remaining = pct / 100 * len(self._pool.statuses) * self._days * DAY
        while remaining > 0:
            for arrival in make():
                remaining -= arrival.gpus * arrival.runtime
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
        rng = self._random
        # Most work is submitted during office hours.
        hour = rng.uniform(9, 19) if rng.random() < 0.7 else rng.uniform(0, 24)
        at = int(rng.randrange(self._days) * DAY + hour * HOUR) // STEP * STEP
        return Entry(
            id=0,
            user=rng.choices([*self._users], [*self._users.values()])[0],
            pool=self._pool,
            shape=Shape(count=gpus, nodes=nodes),
            length=rng.choices([*HOURS], [*HOURS.values()])[0] * HOUR,
            submitted_at=at,
            waiting_since=at,
        )


def fair_share(state: SchedulingState, queue: Sequence[Entry]) -> dict[int, Decision]:
    """Schedule the queue with hive's planner and its default settings."""
    return plan(state, queue, patience=ticks(JobSettings().patience)).decisions


def first_come(state: SchedulingState, queue: Sequence[Entry]) -> dict[int, Decision]:
    """Start jobs in order of submission, and stop at the first that does not fit."""
    table, decisions = ReservationTable(state), {}
    for entry in queue:
        if not (slot := table.earliest(entry, table.now, latest=table.now)):
            break
        table.take(entry, slot)
        decisions[entry.id] = Decision("start", slot)
    return decisions


class Simulation:
    """A replay of a workload through one scheduler, in simulated time."""

    def __init__(self, workload: Workload, scheduler: Scheduler) -> None:
        self._workload, self._scheduler = workload, scheduler
        self._queue: dict[int, Entry] = {}
        self._held: dict[int, Slot] = {}
        self._used: dict[int, Slot] = {}
        self._past = defaultdict[str, list[Use]](list)
        self._policy = Policy(Rules())

    def run(self) -> Outcome:
        """Replay the workload, and return the outcome.

        If jobs are still queued after the last day, the replay continues for as long as a job may
        wait without counting as starved.
        """
        by_time = defaultdict(list)
        for arrival in self._workload.arrivals:
            by_time[arrival.entry.submitted_at].append(arrival)
        last = self._workload.days * DAY
        for now in count(0, STEP):
            if now >= last + (STARVATION_WAIT if self._queue else 0):
                break
            self._release_finished(now)
            for arrival in by_time[now]:
                self._admit(arrival, now)
            if self._queue:
                self._schedule(now)
        return self._outcome()

    def _release_finished(self, now: int) -> None:
        for number in [n for n in self._held if n in self._used and self._used[n].end <= now]:
            del self._held[number]
            entry, slot = self._workload.arrivals[number].entry, self._used[number]
            self._past[entry.user] += [(*slot.span, entry.submitted_at)] * len(slot.gpus)

    def _admit(self, arrival: Arrival, now: int) -> None:
        entry = arrival.entry
        if not arrival.is_booking:
            self._queue[entry.id] = entry
        elif slot := ReservationTable(self._state(now)).earliest(entry, entry.not_before):
            self._held[entry.id] = self._used[entry.id] = slot

    def _schedule(self, now: int) -> None:
        queue = [replace(e, booked=self._held.get(e.id)) for e in self._queue.values()]
        for number, decision in self._scheduler(self._state(now), queue).items():
            self._held.pop(number, None)
            if decision.slot and decision.action != "wait":
                self._held[number] = decision.slot
            if decision.slot and decision.action == "start":
                del self._queue[number]
                end = decision.slot.start + self._workload.arrivals[number].runtime
                self._used[number] = replace(decision.slot, end=end)

    def _state(self, now: int) -> SchedulingState:
        holds = defaultdict[str, Edges](list)
        uses = defaultdict(list, {user: list(past) for user, past in self._past.items()})
        for number, slot in sorted(self._held.items(), key=lambda item: item[1].start):
            entry = self._workload.arrivals[number].entry
            for gpu in slot.gpus:
                holds[gpu.id] += slot.span
                uses[entry.user].append((*slot.span, entry.submitted_at))
        catalog = self._workload.catalog
        return SchedulingState(
            now=now, catalog=catalog, policy=self._policy, holds=holds, uses=uses
        )

    def _outcome(self) -> Outcome:
        workload, spans = self._workload, defaultdict(list)
        for slot in self._used.values():
            for gpu in slot.gpus:
                spans[gpu.id].append(slot.span)
        month = 0, workload.days * DAY
        busy = sum(overlap(span, month) for used in spans.values() for span in used)
        return Outcome(
            utilisation=busy / (month[1] * len(workload.catalog.gpus)),
            overlaps=sum(a[1] > b[0] for used in spans.values() for a, b in pairwise(sorted(used))),
            waits={
                number: slot.start - workload.arrivals[number].entry.submitted_at
                for number, slot in self._used.items()
                if not workload.arrivals[number].is_booking
            },
        )


def starved(workload: Workload, outcome: Outcome) -> int:
    """Return the number of jobs that waited a week or more, or never started."""
    jobs = (arrival.entry.id for arrival in workload.arrivals if not arrival.is_booking)
    return sum(outcome.waits.get(number, STARVATION_WAIT) >= STARVATION_WAIT for number in jobs)


def figures(workload: Workload, outcome: Outcome) -> dict[str, str]:
    """Return the formatted figures of an outcome, by their label in the printed table."""

    def hours(include: Callable[[Arrival], bool]) -> list[float]:
        return sorted(w / HOUR for n, w in outcome.waits.items() if include(workload.arrivals[n]))

    all_waits, large = hours(lambda _: True), hours(lambda arrival: arrival.entry.shape.nodes > 1)
    light = hours(lambda arrival: int(arrival.entry.user.removeprefix("user")) > 20)
    return {
        "GPU time in use": f"{outcome.utilisation:.1%}",
        "median wait": f"{statistics.median(all_waits):.1f} h",
        "mean wait": f"{statistics.mean(all_waits):.1f} h",
        "95th percentile": f"{all_waits[len(all_waits) * 95 // 100]:.1f} h",
        "longest wait": f"{all_waits[-1]:.1f} h",
        "mean, all but the 20 heaviest users": f"{statistics.mean(light or [0]):.1f} h",
        "mean, jobs of several nodes": f"{statistics.mean(large or [0]):.1f} h",
        "longest, jobs of several nodes": f"{max(large, default=0):.1f} h",
        "overlaps (target: 0)": str(outcome.overlaps),
        "waited a week (target: 0)": str(starved(workload, outcome)),
    }


def main() -> int:
    """Compare the two schedulers, and return 1 if hive double-booked a GPU or starved a job."""
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"users": 200, "nodes": 32, "days": 30, "load": 85, "seed": 1}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    workload = make_lab(**vars(parser.parse_args()))
    bookings = sum(arrival.is_booking for arrival in workload.arrivals)
    jobs, gpus = len(workload.arrivals) - bookings, len(workload.catalog.gpus)
    print(f"{jobs:,} jobs and {bookings:,} bookings on {gpus} GPUs in {workload.days} days")
    hive_outcome, baseline_outcome = (
        Simulation(workload, scheduler).run() for scheduler in (fair_share, first_come)
    )
    print(f"{'':38}{'hive':>9}{'first come':>12}")
    for (name, hive_figure), baseline_figure in zip(
        figures(workload, hive_outcome).items(),
        figures(workload, baseline_outcome).values(),
        strict=True,
    ):
        print(f"{name:38}{hive_figure:>9}{baseline_figure:>12}")
    return 1 if hive_outcome.overlaps or starved(workload, hive_outcome) else 0


if __name__ == "__main__":
    sys.exit(main())
