"""One round of the scheduler: update jobs from their bookings, propose a plan, and apply it."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import cycle, groupby, islice

from hive.core import format_duration, plural
from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.job_outcomes import JobOutcome
from hive.reserve.domain.jobs import Attempt, Job, Place, with_attempt
from hive.reserve.domain.nodes import Gpu, fold_gpus
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.policy import Policy
from hive.reserve.domain.rules import Rules
from hive.reserve.domain.scheduler.entries import Decision, Entry, Plan, PreemptibleRun, Slot
from hive.reserve.domain.scheduler.planner import fits_on_gpus, plan, plan_in_booking
from hive.reserve.domain.scheduler.reservation_table import ReservationTable, SchedulingState
from hive.reserve.domain.spans import DAY, HOUR, NEVER, moment, tick, ticks
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service.jobs import lifecycle
from hive.reserve.service.jobs.bookings import (
    book_slot,
    booked_slot,
    may_hold,
    pool_for,
    release_job_booking,
)
from hive.reserve.service.nodes.catalog import GpuSnapshot, sync_catalog
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.service.permissions import any_booking
from hive.reserve.settings import JobSettings
from hive.reserve.store.database import Transaction

_EXIT_ALLOWANCE = HOUR // 30
"""For this long after a hold ends, a process on its GPU is taken to be exiting, or already gone."""
_NO_RULES = Policy(Rules())

NodeProblems = Mapping[tuple[str, str], str]
"""Why a user's jobs cannot be started on a node for now, by the user and the node's id.

A problem that concerns only one submission has its `submission_key` in place of the user.
"""


def submission_key(submission: int) -> str:
    """Return a key for `NodeProblems` that is no user's name, since a name has no colon."""
    return f"submission:{submission}"


@dataclass(frozen=True)
class Proposal:
    """A plan for the queue that has not been applied yet."""

    plan: Plan
    reasons: dict[int, str]
    """Why each job waits, by its id, unless it is simply waiting for free GPUs."""


@dataclass(frozen=True, kw_only=True)
class Graces:
    """The time between SIGTERM and SIGKILL, for a usual stop and for a preemption."""

    usual: timedelta
    preempted: timedelta

    @property
    def held_ahead(self) -> timedelta:
        """How far ahead a preemptible job is booked, so that it gets its full grace period."""
        return 4 * self.preempted


def begin_round(
    tx: Transaction, fleet: Fleet, graces: Graces
) -> tuple[list[Job], GpuSnapshot | None]:
    """Update jobs from their bookings, and return the unfinished ones.

    The GPUs are returned too, unless no job needs a plan.
    """
    jobs = follow_bookings(tx, graces)
    if all(job.attempt and not _is_preemptible_now(job, job.attempt) for job in jobs):
        return jobs, None
    return jobs, sync_catalog(tx, fleet.probe())


def propose(
    tx: Transaction, gpu_snapshot: GpuSnapshot, settings: JobSettings, problems: NodeProblems
) -> tuple[Proposal, float]:
    """Plan the queue without changing anything. Return the plan and the CPU seconds it took."""
    began = time.thread_time()
    proposal = SchedulingRound(tx, gpu_snapshot, settings, problems).propose()
    return proposal, time.thread_time() - began


def running_jobs(tx: Transaction) -> list[Job]:
    """Return everyone's running jobs."""
    return tx.jobs.in_state("running")


class SchedulingRound:
    """Builds the scheduler's input from one transaction, and plans the queue."""

    def __init__(
        self,
        tx: Transaction,
        gpu_snapshot: GpuSnapshot,
        settings: JobSettings,
        problems: NodeProblems,
    ) -> None:
        self._tx = tx
        self._gpu_snapshot = gpu_snapshot
        self._settings = settings
        self._problems = problems
        self._now = tick(tx.now)
        jobs = tx.jobs.in_state("queued", "running")
        self._queued = [job for job in jobs if job.state == "queued"]
        self._running = [(job, job.attempt) for job in jobs if job.attempt]
        self._pools: dict[object, Pool] = {}
        self._reasons: dict[int, str] = {}

    def propose(self) -> Proposal:
        """Decide which jobs start, which get a booking, and why the others wait."""
        state = self._scheduling_state()
        waiting = [job for job in self._queued if job.definition.inside is None]
        entries = [self._entry(job) for job in waiting if self._is_within_limits(job)]
        queue_plan = plan(
            state,
            entries,
            patience=ticks(self._settings.patience),
            running=self._deadlines(),
            preemptible_runs=[
                self._preemptible_run(job, attempt)
                for job, attempt in self._running
                if _is_preemptible_now(job, attempt)
            ],
        )
        self._explain(ReservationTable(state), entries, queue_plan)
        left_out = (job.id for job in waiting if job.id not in queue_plan.decisions)
        decisions = queue_plan.decisions | dict.fromkeys(left_out, Decision("wait", None))
        for booking_id in dict.fromkeys(
            filter(None, (job.definition.inside for job in self._queued))
        ):
            decisions |= self._plan_booking(any_booking(self._tx, booking_id), state)
        return Proposal(replace(queue_plan, decisions=decisions), self._reasons)

    def _scheduling_state(self) -> SchedulingState:
        tx, now, statuses = self._tx, self._now, self._gpu_snapshot.statuses
        catalog, policy = tx.nodes.catalog(), tx.rules.policy()
        occupied = {status.gpu.id for status in statuses if status.users}
        occupied.update(*(attempt.devices for _, attempt in self._running))
        leaving = catalog.with_relatives(tx.holds.taken((now - _EXIT_ALLOWANCE, now + 1)))
        unknown = {status.gpu.id for status in statuses if status.condition != "ready"}
        return SchedulingState(
            now=now,
            catalog=catalog,
            policy=policy,
            maintenance=tx.rules.maintenance(),
            holds=tx.holds.edges((now, NEVER)),
            uses=tx.holds.uses_by_user((now - 8 * DAY, NEVER)),
            occupied=frozenset(occupied),
            unpredictable=frozenset(unknown | (occupied - leaving)),
        )

    def _entry(self, job: Job, inside: Booking | None = None) -> Entry:
        definition, pool = job.definition, self._pool(job, inside)
        booked = booked_slot(self._tx, job) if job.state == "queued" else None
        start = tick(definition.start) if definition.start else 0
        avoided = (
            node for node in pool.nodes if self._problem_on(node.id, job.user, job.submission)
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
            avoid=frozenset().union(*(node.offered for node in avoided)),
            prefer_node=job.attempts[-1].places[0].node_id if job.attempts else None,
        )

    def _problem_on(self, node_id: str, user: str, submission: int | None) -> str | None:
        if not self._problems:
            return None
        own = self._problems.get((submission_key(submission or 0), node_id))
        return self._problems.get((user, node_id), own)

    def _pool(self, job: Job, inside: Booking | None) -> Pool:
        spec = job.definition
        if (key := (spec.where, spec.model, spec.min_memory_mib, spec.inside)) not in self._pools:
            self._pools[key] = pool_for(spec, self._gpu_snapshot, inside)
        return self._pools[key]

    def _preemptible_run(self, job: Job, attempt: Attempt) -> PreemptibleRun:
        known = self._tx.nodes.catalog().gpus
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
        deadlines = defaultdict(list)
        for job, attempt in self._running:
            deadlines[job.submission].append(tick(attempt.deadline))
        return deadlines

    def _plan_booking(self, booking: Booking, calendar: SchedulingState) -> dict[int, Decision]:
        """Plan the jobs inside a booking as if it were a calendar of its own, with no rules.

        Any process on its GPUs counts as the holder's.
        """
        holds = {
            gpu_id: [self._now, max(tick(attempt.deadline), self._now + 1)]
            for _, attempt in self._running
            for gpu_id in attempt.devices
        }
        unknown = frozenset(
            status.gpu.id for status in self._gpu_snapshot.statuses if status.condition != "ready"
        )
        state = SchedulingState(
            now=self._now,
            catalog=calendar.catalog,
            policy=_NO_RULES,
            holds=holds,
            uses={},
            unpredictable=unknown,
        )
        start = max(tick(booking.start), self._now)
        queued = (
            self._entry(job, booking) for job in self._queued if job.definition.inside == booking.id
        )
        entries = [replace(entry, not_before=max(entry.not_before, start)) for entry in queued]
        ends = {hold.gpu.id: tick(hold.end) for hold in remaining(booking)}
        decisions, late = plan_in_booking(state, entries, ends, running=self._deadlines())
        self._reasons |= dict.fromkeys(late, "Its booking may end before its turn comes.")
        for entry in entries:
            if not fits_on_gpus(entry, ends.keys()):
                self._reasons[entry.id] = "Its booking has too few GPUs left that can be read."
        return decisions

    def _is_within_limits(self, job: Job) -> bool:
        """Check a job against limits that may have been tightened. A booked job is exempt."""
        length = job.definition.duration or timedelta()
        for limit in () if job.booking else self._tx.rules.policy().terms(job.user).limits:
            if limit.max_duration and length > limit.max_duration:
                maximum = format_duration(limit.max_duration)
                self._reasons[job.id] = f"The limit '{limit.name}' allows at most {maximum}."
                return False
        return True

    def _explain(self, table: ReservationTable, entries: Iterable[Entry], queue_plan: Plan) -> None:
        """Record why jobs wait. The jobs of a sweep share a reason, so it is worked out once."""
        running, by_sweep = self._deadlines(), {}
        for entry in entries:
            decision = queue_plan.decisions[entry.id]
            if decision.action == "start":
                continue
            if entry.sweep not in by_sweep:
                at_once = len(running[entry.sweep])
                by_sweep[entry.sweep] = self._waiting_reason(table, entry, decision, at_once)
            if reason := by_sweep[entry.sweep]:
                self._reasons[entry.id] = reason

    def _waiting_reason(
        self, table: ReservationTable, entry: Entry, decision: Decision, at_once: int
    ) -> str | None:
        if entry.max_running and at_once >= entry.max_running:
            return f"Its sweep runs {plural(entry.max_running, 'job')} at a time."
        if not entry.booked and entry.not_before <= self._now and (excess := table.excess(entry)):
            return f"The quota '{excess.quota.name}' is used up."
        if decision.slot or table.earliest(entry, self._now):
            return None
        node_problems = (
            self._problem_on(node.id, entry.user, entry.sweep) for node in entry.pool.nodes
        )
        general = (
            "Its GPUs are in maintenance, not granted, unreachable, or in use without a booking."
        )
        return next(filter(None, node_problems), general)


def _is_preemptible_now(job: Job, attempt: Attempt) -> bool:
    return job.definition.preemptible and not attempt.stop


_MIN_ESTIMATE_CHANGE = timedelta(seconds=30)


def follow_bookings(tx: Transaction, graces: Graces) -> list[Job]:
    """Update the jobs after changes to their bookings, and return the unfinished ones."""
    if not (jobs := tx.jobs.in_state("queued", "running")):
        return []
    now = tick(tx.now)
    bookings = {booking.id: booking for booking in tx.bookings.find((now, now + 1))}

    def follow(job: Job) -> Job:
        if not (booking_id := job.definition.inside or job.booking):
            return job
        if booking_id not in bookings:
            bookings[booking_id] = any_booking(tx, booking_id)
        if job.attempt:
            return _follow_running(tx, job, job.attempt, bookings[booking_id], graces)
        return _follow_queued(tx, job, bookings[booking_id])

    return [job for job in map(follow, jobs) if not job.finished]


def _follow_queued(tx: Transaction, job: Job, booking: Booking) -> Job:
    if job.definition.inside is None:
        return job if booked_slot(tx, job) else tx.jobs.save(release_job_booking(tx, job))
    if remaining(booking):
        return job
    reason = f"Booking {booking.id} was over before its turn came."
    return lifecycle.finish(tx, job, JobOutcome("cancelled", reason=reason))


def _follow_running(
    tx: Transaction, job: Job, attempt: Attempt, booking: Booking, graces: Graces
) -> Job:
    if attempt.stop:
        return job
    if not (holds := [hold for hold in booking.holds if hold.gpu.id in attempt.devices]):
        return job  # Its node restarted with other GPUs, and will report the job as lost.
    end = min(hold.start if hold.cancelled else hold.end for hold in holds)
    if end < attempt.held_until and end <= tx.now:
        return lifecycle.order_stop(tx, job, "released")
    if _is_preemptible_now(job, attempt):
        return _extend_preemptible(tx, job, replace(attempt, held_until=end), booking, graces)
    if end == attempt.held_until:
        return job
    duration = job.definition.duration if job.definition.inside else None
    deadline = min(end, attempt.started_at + duration) if duration else end
    moved = replace(attempt, held_until=end, deadline=deadline, limit=deadline)
    return tx.jobs.save(with_attempt(job, moved))


def _extend_preemptible(
    tx: Transaction, job: Job, attempt: Attempt, booking: Booking, graces: Graces
) -> Job:
    """Extend a preemptible job's booking step by step, up to its deadline."""
    held, end = attempt.held_until, min(attempt.deadline, tx.now + graces.held_ahead)
    if end <= held or (end < attempt.deadline and end - held < graces.preempted):
        return job
    added = Slot(tuple(hold.gpu for hold in booking.holds), tick(held), tick(end))
    if may_hold(tx, replace(job, booking=None), added):  # Its past use counts too.
        tx.bookings.save(
            replace(booking, holds=tuple(replace(hold, end=end) for hold in booking.holds))
        )
        return tx.jobs.save(with_attempt(job, replace(attempt, held_until=end)))
    if tx.now >= held - attempt.grace:
        return lifecycle.order_stop(tx, job, "preempted")
    return job


def apply_proposal(tx: Transaction, proposal: Proposal, graces: Graces) -> None:
    """Apply a proposal. A decision that no longer fits is left for the next round."""
    jobs = {job.id: job for job in tx.jobs.in_state("queued", "running")}
    for job_id, decision in proposal.plan.decisions.items():
        if (job := jobs.get(job_id)) and job.state == "queued":
            if decision.action == "start" and decision.slot:
                _start(tx, job, decision.slot, graces)
            else:
                _wait(tx, job, decision, proposal.reasons.get(job_id))
    for job_id, deadline in proposal.plan.deadlines.items():
        job = jobs.get(job_id)
        if job and job.attempt and tick(job.attempt.deadline) != deadline:
            tx.jobs.save(with_attempt(job, replace(job.attempt, deadline=moment(deadline))))


def _wait(tx: Transaction, job: Job, decision: Decision, reason: str | None) -> None:
    new, slot = job, decision.slot
    if decision.action == "wait":
        new = release_job_booking(tx, job)
    elif slot and slot != booked_slot(tx, job) and may_hold(tx, job, slot):
        new = book_slot(tx, job, slot)
    expected = moment(slot.start) if slot else None
    if (
        not (expected and job.expected_start)
        or abs(expected - job.expected_start) > _MIN_ESTIMATE_CHANGE
    ):
        new = replace(new, expected_start=expected)
    if (new := replace(new, reason=lifecycle.clean_reason(reason))) != job:
        tx.jobs.save(new)


def _start(tx: Transaction, job: Job, planned: Slot, graces: Graces) -> None:
    """Start an attempt. It keeps the planned end, since the next job is planned from there."""
    slot, definition = replace(planned, start=tick(tx.now)), job.definition
    if slot.start >= slot.end:
        return
    deadline = limit = held_until = moment(slot.end)
    if definition.inside:
        held = remaining(any_booking(tx, definition.inside))
        ends = {hold.gpu.id: hold.end for hold in held if hold.start <= tx.now}
        if not all(gpu.id in ends for gpu in slot.gpus):
            return
        deadline = limit = held_until = min(ends[gpu.id] for gpu in slot.gpus)
        if definition.duration:
            deadline = limit = min(held_until, moment(planned.start) + definition.duration)
    else:
        if definition.preemptible and definition.duration:
            limit = moment(planned.start) + definition.duration
            held_until = min(deadline, tx.now + graces.held_ahead)
        slot = replace(slot, end=tick(held_until))
        if not _is_within(slot, booked_slot(tx, job)) and not may_hold(tx, job, slot):
            return
        job = book_slot(tx, job, slot)
    attempt = Attempt(
        run=secrets.token_hex(5),
        places=_places(slot.gpus, definition.parameter_servers),
        gpus=fold_gpus(slot.gpus),
        simulated=any(gpu.simulated for gpu in slot.gpus),
        started_at=tx.now,
        limit=limit,
        deadline=deadline,
        held_until=held_until,
        grace=_grace(job, limit - tx.now, graces),
    )
    tx.audit.add(WATCHER, "start", f"job:{job.id}", f"run:{attempt.run} on {attempt.gpus}")
    job = replace(job, state="running", reason=None, expected_start=None)
    tx.jobs.save(replace(job, attempts=(*job.attempts, attempt)))


def _is_within(slot: Slot, booked: Slot | None) -> bool:
    if not booked or {gpu.id for gpu in slot.gpus} != {gpu.id for gpu in booked.gpus}:
        return False
    return booked.start <= slot.start and slot.end <= booked.end


def _grace(job: Job, length: timedelta, graces: Graces) -> timedelta:
    """Return the grace period, which is part of the job's own time and so less for a short job."""
    return min(graces.preempted if job.definition.preemptible else graces.usual, length / 10)


def _places(gpus: Sequence[Gpu], parameter_servers: int) -> tuple[Place, ...]:
    in_order = sorted(gpus, key=lambda gpu: (gpu.node, gpu.position))
    workers = [
        Place(node_id=node_id, node=name, devices=tuple(gpu.id for gpu in node_gpus))
        for (node_id, name), node_gpus in groupby(in_order, lambda gpu: (gpu.node_id, gpu.node))
    ]
    servers = (replace(worker, devices=()) for worker in islice(cycle(workers), parameter_servers))
    return (*workers, *servers)
