"""From the calendar to what a round of the queue plans with, and the plan for it. Only reads."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta

from hive.core import format_duration, plural
from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.jobs import Attempt, Job
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.policy import Policy
from hive.reserve.domain.rules import Rules
from hive.reserve.domain.scheduler.entries import Decision, Entry, Plan, PreemptibleRun
from hive.reserve.domain.scheduler.in_booking import has_enough, plan_in_booking
from hive.reserve.domain.scheduler.planner import plan
from hive.reserve.domain.scheduler.reservation_table import ReservationTable, Situation
from hive.reserve.domain.spans import DAY, HOUR, NEVER, tick, ticks
from hive.reserve.service.jobs.holding import booked_slot, pool_for
from hive.reserve.service.permissions import any_booking
from hive.reserve.service.stock import GpuSnapshot
from hive.reserve.settings import JobSettings
from hive.reserve.store.database import Transaction

_JUST_NOW = HOUR // 30
"""A process on a GPU that was held until then is on its way out, or the reading is old."""
_NO_RULES = Policy(Rules())

Trouble = Mapping[tuple[str, str], str]
"""Why a user's jobs cannot be started on a node for now, by the user and the node's id.

Trouble that concerns only one submission has its `submission_key` in place of the user.
"""


def submission_key(submission: int) -> str:
    """Return a key for `Trouble` that is no user's name, since a name has no colon."""
    return f"submission:{submission}"


@dataclass(frozen=True)
class Proposal:
    plan: Plan
    reasons: dict[int, str]
    """Why jobs wait, where it is not simply for GPUs."""


class SchedulingRound:
    def __init__(
        self, tx: Transaction, stock: GpuSnapshot, settings: JobSettings, trouble: Trouble
    ) -> None:
        self._tx, self._stock, self._settings, self._trouble = tx, stock, settings, trouble
        self._now = tick(tx.now)
        jobs = tx.jobs.in_state("queued", "running")
        self._queued = [job for job in jobs if job.state == "queued"]
        self._running = [(job, job.attempt) for job in jobs if job.attempt]
        self._pools: dict[object, Pool] = {}
        self._reasons: dict[int, str] = {}

    def propose(self) -> Proposal:
        situation = self._situation()
        waiting = [job for job in self._queued if job.definition.inside is None]
        entries = [self._entry(job) for job in waiting if self._is_within_limits(job)]
        whole = plan(
            situation,
            entries,
            patience=ticks(self._settings.patience),
            running=self._deadlines(),
            loans=[self._loan(*each) for each in self._running if borrows(*each)],
        )
        self._explain(ReservationTable(situation), entries, whole)
        left_out = (job.id for job in waiting if job.id not in whole.decisions)
        decisions = whole.decisions | dict.fromkeys(left_out, Decision("wait", None))
        for number in dict.fromkeys(filter(None, (j.definition.inside for j in self._queued))):
            decisions |= self._fill(any_booking(self._tx, number), situation)
        return Proposal(replace(whole, decisions=decisions), self._reasons)

    def _situation(self) -> Situation:
        tx, now, sightings = self._tx, self._now, self._stock.sightings
        catalog, policy = tx.registry.catalog(), tx.rules.policy()
        occupied = {one.gpu.id for one in sightings if one.users}
        occupied.update(*(attempt.devices for _, attempt in self._running))
        leaving = catalog.with_relatives(tx.holds.taken((now - _JUST_NOW, now + 1)))
        unknown = {one.gpu.id for one in sightings if one.condition != "ready"}
        return Situation(
            now=now,
            catalog=catalog,
            policy=policy,
            maintenance=tx.rules.maintenance(),
            holds=tx.holds.edges((now, NEVER)),
            uses=tx.holds.uses_by_user((now - 8 * DAY, NEVER)),
            occupied=frozenset(occupied),
            doubtful=frozenset(unknown | (occupied - leaving)),
        )

    def _entry(self, job: Job, inside: Booking | None = None) -> Entry:
        definition, pool = job.definition, self._pool(job, inside)
        booked = booked_slot(self._tx, job) if job.state == "queued" else None
        start = tick(definition.start) if definition.start else 0
        shunned = (
            node for node in pool.nodes if self._trouble_on(node.id, job.user, job.submission)
        )
        return Entry(
            id=job.id,
            user=job.user,
            pool=pool,
            shape=Shape(count=definition.count, nodes=definition.nodes),
            length=ticks(definition.duration or timedelta()),
            submitted_at=tick(job.submitted_at),
            waiting_since=max(tick(job.queued_at), start),
            not_before=min(start, booked.start) if booked else start,
            shortest=2 * ticks(self._settings.notice) if definition.preemptible else None,
            sweep=job.submission,
            max_running=definition.max_running,
            booked=booked,
            avoid=frozenset().union(*(node.offered for node in shunned)),
            prefer_node=job.attempts[-1].places[0].node_id if job.attempts else None,
        )

    def _trouble_on(self, node_id: str, user: str, submission: int | None) -> str | None:
        if not self._trouble:
            return None
        own = self._trouble.get((submission_key(submission or 0), node_id))
        return self._trouble.get((user, node_id), own)

    def _pool(self, job: Job, inside: Booking | None) -> Pool:
        one = job.definition
        if (key := (one.where, one.model, one.min_memory_mib, one.inside)) not in self._pools:
            self._pools[key] = pool_for(one, self._stock, inside)
        return self._pools[key]

    def _loan(self, job: Job, attempt: Attempt) -> PreemptibleRun:
        known = self._tx.registry.catalog().gpus
        # Once SIGTERM may be on its way, more time is of no use.
        too_late = self._tx.now >= attempt.warned_at - attempt.grace
        return PreemptibleRun(
            entry=self._entry(job),
            gpus=tuple(known[gpu_id] for gpu_id in attempt.devices),
            held_until=tick(attempt.held_until),
            deadline=tick(attempt.deadline),
            limit=tick(attempt.deadline if too_late else attempt.limit),
        )

    def _deadlines(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for job, attempt in self._running:
            found[job.submission].append(tick(attempt.deadline))
        return found

    def _fill(self, booking: Booking, calendar: Situation) -> dict[int, Decision]:
        """A booking is a calendar of its own, with no rules. What runs there is its holder's."""
        holds = {
            gpu_id: [self._now, max(tick(attempt.deadline), self._now + 1)]
            for _, attempt in self._running
            for gpu_id in attempt.devices
        }
        unknown = frozenset(s.gpu.id for s in self._stock.sightings if s.condition != "ready")
        situation = Situation(
            now=self._now,
            catalog=calendar.catalog,
            policy=_NO_RULES,
            holds=holds,
            uses={},
            doubtful=unknown,
        )
        start = max(tick(booking.start), self._now)
        own = (self._entry(j, booking) for j in self._queued if j.definition.inside == booking.id)
        entries = [replace(entry, not_before=max(entry.not_before, start)) for entry in own]
        ends = {hold.gpu.id: tick(hold.end) for hold in remaining(booking)}
        decisions, late = plan_in_booking(situation, entries, ends, running=self._deadlines())
        self._reasons |= dict.fromkeys(late, "Its booking may end before its turn comes.")
        for entry in entries:
            if not has_enough(entry, ends.keys()):
                self._reasons[entry.id] = "Its booking has too few GPUs left, or they are unread."
        return decisions

    def _is_within_limits(self, job: Job) -> bool:
        """A limit may have been tightened since. What is booked already stays."""
        length = job.definition.duration or timedelta()
        for limit in () if job.booking else self._tx.rules.policy().terms(job.user).limits:
            if limit.max_duration and length > limit.max_duration:
                most = format_duration(limit.max_duration)
                self._reasons[job.id] = f"The limit '{limit.name}' allows at most {most}."
                return False
        return True

    def _explain(self, board: ReservationTable, entries: Iterable[Entry], whole: Plan) -> None:
        """Once for each sweep, whose jobs differ in nothing that counts here."""
        running, by_sweep = self._deadlines(), {}
        for entry in entries:
            decision = whole.decisions[entry.id]
            if decision.action == "start":
                continue
            if entry.sweep not in by_sweep:
                at_once = len(running[entry.sweep])
                by_sweep[entry.sweep] = self._why(board, entry, decision, at_once)
            if reason := by_sweep[entry.sweep]:
                self._reasons[entry.id] = reason

    def _why(
        self, board: ReservationTable, entry: Entry, decision: Decision, at_once: int
    ) -> str | None:
        if entry.max_running and at_once >= entry.max_running:
            return f"Its sweep runs {plural(entry.max_running, 'job')} at a time."
        if not entry.booked and entry.not_before <= self._now and (excess := board.excess(entry)):
            return f"The quota '{excess.quota.name}' is used up."
        if decision.slot or board.earliest(entry, self._now):
            return None
        troubles = (self._trouble_on(node.id, entry.user, entry.sweep) for node in entry.pool.nodes)
        general = "Its GPUs are closed, out of reach, or in use without a booking."
        return next(filter(None, troubles), general)


def borrows(job: Job, attempt: Attempt) -> bool:
    return job.definition.preemptible and not attempt.stop
