"""One round of the queue.

Every job is pencilled in at its first slot that moves no booking and no job before it, and starts
if that slot begins now. Pencil is not enough for a large job, which new bookings and the jobs of
lighter users can push back for ever. So a job that has waited long gets its slot as a booking,
which only ever moves forward. One such job for each user keeps a sweep from filling the calendar.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from hive.reserve.domain.scheduler.entries import Decision, Entry, Plan, PreemptibleRun, Slot
from hive.reserve.domain.scheduler.fair_share import in_fair_order
from hive.reserve.domain.scheduler.reservation_table import ReservationTable, Situation
from hive.reserve.domain.spans import HOUR, NEVER, ticks

DEPTH = 1000
"""How many jobs get a slot in the future. Those behind them only start if they can at once."""
LATENESS = HOUR // 12
"""How long a job waits for the GPUs of its own booking to be left."""
WORTH_MOVING = HOUR // 12


def plan(
    situation: Situation,
    entries: Sequence[Entry],
    *,
    patience: int,
    running: Mapping[int, Sequence[int]] = {},
    loans: Iterable[PreemptibleRun] = (),
) -> Plan:
    """`running` has, for each sweep, the deadlines of its jobs that run."""
    board = ReservationTable(situation)
    lent = [_cut_short(board, loan) for loan in loans]
    this = _Round(board, entries, patience, running)
    booked = sorted((e for e in entries if e.booked), key=_booked_start)
    rest = in_fair_order((e for e in entries if not e.booked), situation.uses, situation.now)
    decisions = {entry.id: this.decide(entry) for entry in [*booked, *islice(rest, DEPTH)]}
    decisions |= {entry.id: this.decide_for_now(entry) for entry in rest}
    return Plan(decisions, {loan.entry.id: _lengthened(board, loan) for loan in lent})


def _booked_start(entry: Entry) -> int:
    return entry.booked.start if entry.booked else NEVER


def _cut_short(board: ReservationTable, loan: PreemptibleRun) -> PreemptibleRun:
    """It keeps what it was lent, except from the start of a booking that was made since."""
    start = max(loan.held_until, board.now)
    deadline = min(loan.deadline, board.free_until(loan.entry, loan.gpus, start))
    board.take(loan.entry, Slot(loan.gpus, start, deadline))
    return replace(loan, deadline=deadline)


def _lengthened(board: ReservationTable, loan: PreemptibleRun) -> int:
    free = board.free_until(loan.entry, loan.gpus, max(loan.deadline, board.now))
    return max(loan.deadline, min(loan.limit, free))


class _Round:
    def __init__(
        self,
        board: ReservationTable,
        entries: Iterable[Entry],
        patience: int,
        running: Mapping[int, Sequence[int]],
    ) -> None:
        self._board, self._now, self._patience = board, board.now, patience
        self._with_booking = {entry.user for entry in entries if entry.booked}
        self._ends = defaultdict[int, list[int]](list)
        for sweep, deadlines in running.items():
            self._ends[sweep] = sorted(max(end, self._now + 1) for end in deadlines)
        self._no_room: set[int] = set()

    def decide(self, entry: Entry) -> Decision:
        if entry.booked:
            self._board.give_back(entry, entry.booked)
        slot = self._board.earliest(entry, self._turn(entry))
        decision = (
            self._start(entry, slot)
            or (entry.booked and self._keep(entry, entry.booked, slot))
            or self._wait(entry, slot)
        )
        return self._pencil(entry, decision)

    def decide_for_now(self, entry: Entry) -> Decision:
        if entry.sweep not in self._no_room:
            slot = self._board.earliest(entry, self._turn(entry), latest=self._now)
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
        board, found, length = self._board, None, entry.shortest
        while length < entry.length:
            slot = board.earliest(replace(entry, length=length), self._now, latest=self._now)
            if not slot:
                break
            end = min(board.free_until(entry, slot.gpus, self._now), self._now + entry.length)
            found, length = replace(slot, end=end), 2 * (end - self._now)
        return found

    def _keep(self, entry: Entry, booked: Slot, first: Slot | None) -> Decision | None:
        """What becomes of a job with a booking, if it cannot have all of its time from now on."""
        if booked.start > self._now:
            sooner = first and first.start <= booked.start - WORTH_MOVING
            return Decision("book", first if sooner else booked)
        if self._now - booked.start > min(LATENESS, entry.length // 2):
            return None
        if self._board.are_ready(booked.gpus, entry) and self._turn(entry) == self._now:
            return Decision("start", replace(booked, start=self._now))
        return Decision("book", booked)

    def _wait(self, entry: Entry, slot: Slot | None) -> Decision:
        if entry.booked:  # It could not use its booking, so those GPUs are not booked again.
            unready = {g.id for g in entry.booked.gpus if not self._board.are_ready([g], entry)}
            entry = replace(entry, avoid=entry.avoid | unready)
            slot = self._board.earliest(entry, self._turn(entry))
        elif entry.user in self._with_booking or not self._is_overdue(entry):
            return Decision("wait", slot)
        if not slot or slot.start > self._booking_horizon(entry):
            return Decision("wait", slot)
        self._with_booking.add(entry.user)
        return Decision("book", slot)

    def _is_overdue(self, entry: Entry) -> bool:
        return self._now - entry.waiting_since >= self._patience

    def _booking_horizon(self, entry: Entry) -> int:
        limits = self._board.policy.terms(entry.user).limits
        return self._now + min((ticks(x.max_ahead) for x in limits if x.max_ahead), default=NEVER)

    def _pencil(self, entry: Entry, decision: Decision) -> Decision:
        if decision.slot:
            self._board.take(entry, decision.slot)
            heapq.heappush(self._ends[entry.sweep], decision.slot.end)
        return decision
