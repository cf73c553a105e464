"""One scheduling round, with fair-share ordering and conservative backfill.

Each job tentatively reserves the earliest slot that delays no booking and no job ahead of it in the
queue, and starts if that slot begins now. A tentative slot is not enough for a large job, which new
bookings and the jobs of lighter users could push back for ever. So a job that has waited long gets
its slot as a booking, which can only move earlier. Each user has at most one such job, which keeps
a sweep from filling the calendar.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from hive.reserve.domain.scheduler.entries import Decision, Entry, Plan, PreemptibleRun, Slot
from hive.reserve.domain.scheduler.fair_share import fair_share_order
from hive.reserve.domain.scheduler.reservation_table import ReservationTable, SchedulingState
from hive.reserve.domain.spans import HOUR, NEVER, ticks

MAX_PLANNED_JOBS = 1000
"""How many jobs get a slot in the future. The jobs behind them start only if they can at once."""
MAX_LATE_START = HOUR // 12
"""How long a job waits for other processes to leave the GPUs of its own booking."""
MIN_MOVE_GAIN = HOUR // 12
"""How much earlier a slot must be for a job's booking to move to it."""


def plan(
    state: SchedulingState,
    entries: Sequence[Entry],
    *,
    patience: int,
    running: Mapping[int, Sequence[int]] = {},
    preemptible_runs: Iterable[PreemptibleRun] = (),
) -> Plan:
    """Decide which jobs start, book or wait, and the deadlines of running preemptible jobs.

    `patience` is how long a job waits before its slot is booked. `running` has the deadlines of
    each sweep's running jobs.
    """
    table = ReservationTable(state)
    runs = [_reserve_run(table, run) for run in preemptible_runs]
    scheduling_round = _Round(table, entries, patience, running)
    booked = sorted((e for e in entries if e.booked), key=_booked_start)
    rest = fair_share_order((e for e in entries if not e.booked), state.uses, state.now)
    decisions = {
        entry.id: scheduling_round.decide(entry)
        for entry in [*booked, *islice(rest, MAX_PLANNED_JOBS)]
    }
    decisions |= {entry.id: scheduling_round.start_if_possible(entry) for entry in rest}
    return Plan(decisions, {run.entry.id: _extended_deadline(table, run) for run in runs})


def _booked_start(entry: Entry) -> int:
    return entry.booked.start if entry.booked else NEVER


def _reserve_run(table: ReservationTable, run: PreemptibleRun) -> PreemptibleRun:
    """Reserve a preemptible run's GPUs until its deadline, or until a newer booking starts."""
    start = max(run.held_until, table.now)
    deadline = min(run.deadline, table.free_until(run.entry, run.gpus, start))
    table.take(run.entry, Slot(run.gpus, start, deadline))
    return replace(run, deadline=deadline)


def _extended_deadline(table: ReservationTable, run: PreemptibleRun) -> int:
    """Return the run's deadline, extended towards its limit while its GPUs stay free."""
    free = table.free_until(run.entry, run.gpus, max(run.deadline, table.now))
    return max(run.deadline, min(run.limit, free))


class _Round:
    """The state of one round, in which each decision reserves its slot ahead of later jobs."""

    def __init__(
        self,
        table: ReservationTable,
        entries: Iterable[Entry],
        patience: int,
        running: Mapping[int, Sequence[int]],
    ) -> None:
        self._table, self._now, self._patience = table, table.now, patience
        self._users_with_booking = {entry.user for entry in entries if entry.booked}
        self._ends_by_sweep = defaultdict[int, list[int]](list)
        for sweep, deadlines in running.items():
            self._ends_by_sweep[sweep] = sorted(max(end, self._now + 1) for end in deadlines)
        self._blocked_sweeps: set[int] = set()

    def decide(self, entry: Entry) -> Decision:
        """Decide on a job, and reserve its slot even if that lies in the future."""
        if entry.booked:
            self._table.give_back(entry, entry.booked)
        slot = self._table.earliest(entry, self._earliest_allowed(entry))
        decision = (
            self._start(entry, slot)
            or (entry.booked and self._decide_booked(entry, entry.booked, slot))
            or self._wait(entry, slot)
        )
        return self._reserve(entry, decision)

    def start_if_possible(self, entry: Entry) -> Decision:
        """Start a job if it fits at once, without searching for a later slot."""
        if entry.sweep not in self._blocked_sweeps:
            slot = self._table.earliest(entry, self._earliest_allowed(entry), latest=self._now)
            if decision := self._start(entry, slot):
                return self._reserve(entry, decision)
            self._blocked_sweeps.add(entry.sweep)
        return Decision("wait", None)

    def _earliest_allowed(self, entry: Entry) -> int:
        """Return the earliest time at which the job's own start and its sweep's cap allow it."""
        ends = self._ends_by_sweep[entry.sweep]
        while entry.max_running and len(ends) > entry.max_running:
            heapq.heappop(ends)
        full = len(ends) == entry.max_running
        return max(self._now, entry.not_before, ends[0] if full else 0)

    def _start(self, entry: Entry, slot: Slot | None) -> Decision | None:
        slot = slot if slot and slot.start == self._now else self._longest_gap(entry)
        return Decision("start", slot) if slot else None

    def _longest_gap(self, entry: Entry) -> Slot | None:
        """Return roughly the longest gap in which a preemptible job could start now."""
        if entry.shortest is None or self._earliest_allowed(entry) > self._now:
            return None
        table, longest, length = self._table, None, entry.shortest
        while length < entry.length:
            slot = table.earliest(replace(entry, length=length), self._now, latest=self._now)
            if not slot:
                break
            end = min(table.free_until(entry, slot.gpus, self._now), self._now + entry.length)
            longest, length = replace(slot, end=end), 2 * (end - self._now)
        return longest

    def _decide_booked(self, entry: Entry, booked: Slot, first: Slot | None) -> Decision | None:
        """Decide on a booked job that cannot start now in full. None gives up the booking."""
        if booked.start > self._now:
            sooner = first and first.start <= booked.start - MIN_MOVE_GAIN
            return Decision("book", first if sooner else booked)
        if self._now - booked.start > min(MAX_LATE_START, entry.length // 2):
            return None
        if self._table.are_ready(booked.gpus, entry) and self._earliest_allowed(entry) == self._now:
            return Decision("start", replace(booked, start=self._now))
        return Decision("book", booked)

    def _wait(self, entry: Entry, slot: Slot | None) -> Decision:
        if entry.booked:  # It could not use its booking, so those GPUs are not booked again.
            unready = {g.id for g in entry.booked.gpus if not self._table.are_ready([g], entry)}
            entry = replace(entry, avoid=entry.avoid | unready)
            slot = self._table.earliest(entry, self._earliest_allowed(entry))
        elif entry.user in self._users_with_booking or not self._is_overdue(entry):
            return Decision("wait", slot)
        if not slot or slot.start > self._booking_horizon(entry):
            return Decision("wait", slot)
        self._users_with_booking.add(entry.user)
        return Decision("book", slot)

    def _is_overdue(self, entry: Entry) -> bool:
        return self._now - entry.waiting_since >= self._patience

    def _booking_horizon(self, entry: Entry) -> int:
        limits = self._table.policy.terms(entry.user).limits
        return self._now + min((ticks(x.max_ahead) for x in limits if x.max_ahead), default=NEVER)

    def _reserve(self, entry: Entry, decision: Decision) -> Decision:
        if decision.slot:
            self._table.take(entry, decision.slot)
            heapq.heappush(self._ends_by_sweep[entry.sweep], decision.slot.end)
        return decision


_WAIT = Decision("wait", None)


def plan_in_booking(
    state: SchedulingState,
    entries: Sequence[Entry],
    ends: Mapping[str, int],
    *,
    running: Mapping[int, Sequence[int]],
) -> tuple[dict[int, Decision], set[int]]:
    """Schedule the jobs that run inside one booking.

    It returns a decision for each job, and the ids of the jobs whose turn would come after their
    GPUs' holds end. `ends` has the end of each of the booking's GPUs. An entry without a length
    takes all the time that its GPUs have left.
    """
    decisions = dict.fromkeys((entry.id for entry in entries), _WAIT)
    holds, deadlines = dict(state.holds), dict(running)
    late: set[int] = set()
    longer_lasting: set[str] = set()
    for end in sorted(set(ends.values()), reverse=True):
        gone = frozenset(gpu_id for gpu_id, own_end in ends.items() if own_end < end)
        waiting = {
            entry.id: _shortened(entry, end, gone)
            for entry in entries
            if decisions[entry.id].action != "start"
            and not _should_wait_for(longer_lasting, entry, end)
        }
        current = replace(state, holds=holds)
        planned = plan(current, [*waiting.values()], patience=NEVER, running=deadlines)
        for job_id, decision in planned.decisions.items():
            if not (slot := decision.slot):
                continue
            if slot.start >= end:
                late.add(job_id)
            elif not (known := decisions[job_id].slot) or slot.start < known.start:
                decisions[job_id] = decision
            if decision.action == "start":
                holds |= {gpu.id: [*slot.span] for gpu in slot.gpus}
                sweep = waiting[job_id].sweep
                deadlines[sweep] = [*deadlines.get(sweep, ()), slot.end]
        longer_lasting = ends.keys() - gone
    return decisions, {job_id for job_id in late if not decisions[job_id].slot}


def fits_on_gpus(entry: Entry, gpu_ids: Collection[str]) -> bool:
    """Return whether the job could run on these GPUs, if all of them were free."""
    sizes = (len(node.offered.intersection(gpu_ids)) for node in entry.pool.nodes)
    return sum(size >= (entry.shape.count or 0) for size in sizes) >= entry.shape.nodes


def _should_wait_for(longer_lasting: Collection[str], entry: Entry, end: int) -> bool:
    """Return whether `end` would cut the job's time limit short, and other GPUs can run it."""
    return entry.not_before + entry.length > end and fits_on_gpus(entry, longer_lasting)


def _shortened(entry: Entry, end: int, gone: frozenset[str]) -> Entry:
    """Return the entry shortened to finish by `end`, and kept off the GPUs in `gone`."""
    rest = max(end - entry.not_before, 1)
    return replace(entry, length=min(entry.length or rest, rest), avoid=entry.avoid | gone)
