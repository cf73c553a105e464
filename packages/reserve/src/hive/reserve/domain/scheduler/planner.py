"""One round of the queue.

Every job is pencilled in at its first slot that moves no booking and no job before it, and starts
if that slot begins now. Pencil is not enough for a large job, which new bookings and the jobs of
lighter users can push back for ever. So a job that has waited long gets its slot as a booking,
which only ever moves forward. One such job for each user keeps a sweep from filling the calendar.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from hive.reserve.domain.quotas import Use
from hive.reserve.domain.scheduler.entries import Decision, Entry, Plan, PreemptibleRun, Slot
from hive.reserve.domain.scheduler.reservation_table import ReservationTable, SchedulingState
from hive.reserve.domain.spans import DAY, HOUR, NEVER, ticks

DEPTH = 1000
"""How many jobs get a slot in the future. Those behind them only start if they can at once."""
LATENESS = HOUR // 12
"""How long a job waits for the GPUs of its own booking to be left."""
WORTH_MOVING = HOUR // 12


def plan(
    situation: SchedulingState,
    entries: Sequence[Entry],
    *,
    patience: int,
    running: Mapping[int, Sequence[int]] = {},
    preemptible_runs: Iterable[PreemptibleRun] = (),
) -> Plan:
    """`running` has, for each sweep, the deadlines of its jobs that run."""
    table = ReservationTable(situation)
    lent = [_cut_short(table, loan) for loan in preemptible_runs]
    this = _Round(table, entries, patience, running)
    booked = sorted((e for e in entries if e.booked), key=_booked_start)
    rest = in_fair_order((e for e in entries if not e.booked), situation.uses, situation.now)
    decisions = {entry.id: this.decide(entry) for entry in [*booked, *islice(rest, DEPTH)]}
    decisions |= {entry.id: this.decide_for_now(entry) for entry in rest}
    return Plan(decisions, {loan.entry.id: _lengthened(table, loan) for loan in lent})


def _booked_start(entry: Entry) -> int:
    return entry.booked.start if entry.booked else NEVER


def _cut_short(table: ReservationTable, loan: PreemptibleRun) -> PreemptibleRun:
    """It keeps what it was lent, except from the start of a booking that was made since."""
    start = max(loan.held_until, table.now)
    deadline = min(loan.deadline, table.free_until(loan.entry, loan.gpus, start))
    table.take(loan.entry, Slot(loan.gpus, start, deadline))
    return replace(loan, deadline=deadline)


def _lengthened(table: ReservationTable, loan: PreemptibleRun) -> int:
    free = table.free_until(loan.entry, loan.gpus, max(loan.deadline, table.now))
    return max(loan.deadline, min(loan.limit, free))


class _Round:
    def __init__(
        self,
        table: ReservationTable,
        entries: Iterable[Entry],
        patience: int,
        running: Mapping[int, Sequence[int]],
    ) -> None:
        self._table, self._now, self._patience = table, table.now, patience
        self._with_booking = {entry.user for entry in entries if entry.booked}
        self._ends = defaultdict[int, list[int]](list)
        for sweep, deadlines in running.items():
            self._ends[sweep] = sorted(max(end, self._now + 1) for end in deadlines)
        self._no_room: set[int] = set()

    def decide(self, entry: Entry) -> Decision:
        if entry.booked:
            self._table.give_back(entry, entry.booked)
        slot = self._table.earliest(entry, self._turn(entry))
        decision = (
            self._start(entry, slot)
            or (entry.booked and self._keep(entry, entry.booked, slot))
            or self._wait(entry, slot)
        )
        return self._pencil(entry, decision)

    def decide_for_now(self, entry: Entry) -> Decision:
        if entry.sweep not in self._no_room:
            slot = self._table.earliest(entry, self._turn(entry), latest=self._now)
            if decision := self._start(entry, slot):
                return self._pencil(entry, decision)
            self._no_room.add(entry.sweep)
        return Decision("wait", None)

    def _turn(self, entry: Entry) -> int:
        """When its sweep lets it start."""
        ends = self._ends[entry.sweep]
        while entry.max_running and len(ends) > entry.max_running:
            heapq.heappop(ends)
        full = len(ends) == entry.max_running
        return max(self._now, entry.not_before, ends[0] if full else 0)

    def _start(self, entry: Entry, slot: Slot | None) -> Decision | None:
        slot = slot if slot and slot.start == self._now else self._gap(entry)
        return Decision("start", slot) if slot else None

    def _gap(self, entry: Entry) -> Slot | None:
        """About the longest that it could borrow now."""
        if entry.shortest is None or self._turn(entry) > self._now:
            return None
        table, found, length = self._table, None, entry.shortest
        while length < entry.length:
            slot = table.earliest(replace(entry, length=length), self._now, latest=self._now)
            if not slot:
                break
            end = min(table.free_until(entry, slot.gpus, self._now), self._now + entry.length)
            found, length = replace(slot, end=end), 2 * (end - self._now)
        return found

    def _keep(self, entry: Entry, booked: Slot, first: Slot | None) -> Decision | None:
        """What becomes of a job with a booking, if it cannot have all of its time from now on."""
        if booked.start > self._now:
            sooner = first and first.start <= booked.start - WORTH_MOVING
            return Decision("book", first if sooner else booked)
        if self._now - booked.start > min(LATENESS, entry.length // 2):
            return None
        if self._table.are_ready(booked.gpus, entry) and self._turn(entry) == self._now:
            return Decision("start", replace(booked, start=self._now))
        return Decision("book", booked)

    def _wait(self, entry: Entry, slot: Slot | None) -> Decision:
        if entry.booked:  # It could not use its booking, so those GPUs are not booked again.
            unready = {g.id for g in entry.booked.gpus if not self._table.are_ready([g], entry)}
            entry = replace(entry, avoid=entry.avoid | unready)
            slot = self._table.earliest(entry, self._turn(entry))
        elif entry.user in self._with_booking or not self._is_overdue(entry):
            return Decision("wait", slot)
        if not slot or slot.start > self._booking_horizon(entry):
            return Decision("wait", slot)
        self._with_booking.add(entry.user)
        return Decision("book", slot)

    def _is_overdue(self, entry: Entry) -> bool:
        return self._now - entry.waiting_since >= self._patience

    def _booking_horizon(self, entry: Entry) -> int:
        limits = self._table.policy.terms(entry.user).limits
        return self._now + min((ticks(x.max_ahead) for x in limits if x.max_ahead), default=NEVER)

    def _pencil(self, entry: Entry, decision: Decision) -> Decision:
        if decision.slot:
            self._table.take(entry, decision.slot)
            heapq.heappush(self._ends[entry.sweep], decision.slot.end)
        return decision


MEMORY = 7 * DAY


def charge(uses: Iterable[Use], now: int) -> int:
    """GPU time held in the last week, with all that is left of what is held now."""
    since = now - MEMORY
    return sum(end - max(start, since) for start, end, _ in uses if start <= now and end > since)


def in_fair_order(
    entries: Iterable[Entry], uses: Mapping[str, Iterable[Use]], now: int
) -> Iterator[Entry]:
    """Each user's jobs stay in order, and each counts against its user as if it had run."""
    lines: defaultdict[str, deque[Entry]] = defaultdict(deque)
    for entry in sorted(entries, key=lambda entry: entry.id):
        lines[entry.user].append(entry)
    turns = [(charge(uses.get(user, ()), now), line[0].id, user) for user, line in lines.items()]
    heapq.heapify(turns)
    while turns:
        charged, _, user = heapq.heappop(turns)
        yield (entry := lines[user].popleft())
        if lines[user]:
            charged += entry.length * entry.shape.total(entry.pool)
            heapq.heappush(turns, (charged, lines[user][0].id, user))


_NO_TURN = Decision("wait", None)


def plan_in_booking(
    situation: SchedulingState,
    entries: Sequence[Entry],
    ends: Mapping[str, int],
    *,
    running: Mapping[int, Sequence[int]],
) -> tuple[dict[int, Decision], set[int]]:
    """Return a decision for each job, and the jobs whose turn would come after their GPUs' end.

    `ends` has the end of each of the booking's GPUs. An entry without a length takes all the time
    that its GPUs have left.
    """
    decisions = dict.fromkeys((entry.id for entry in entries), _NO_TURN)
    holds, deadlines = dict(situation.holds), dict(running)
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
        current = replace(situation, holds=holds)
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


def has_enough(entry: Entry, gpu_ids: Collection[str]) -> bool:
    """Return whether the job could run on these GPUs, if all of them were free."""
    sizes = (len(node.offered.intersection(gpu_ids)) for node in entry.pool.nodes)
    return sum(size >= (entry.shape.count or 0) for size in sizes) >= entry.shape.nodes


def _should_wait_for(longer_lasting: Collection[str], entry: Entry, end: int) -> bool:
    """Return whether `end` would cut the job's time limit short, and other GPUs can run it."""
    return entry.not_before + entry.length > end and has_enough(entry, longer_lasting)


def _shortened(entry: Entry, end: int, gone: frozenset[str]) -> Entry:
    """Return the entry with no more time than is left until `end`, and kept off the GPUs `gone`."""
    rest = max(end - entry.not_before, 1)
    return replace(entry, length=min(entry.length or rest, rest), avoid=entry.avoid | gone)
