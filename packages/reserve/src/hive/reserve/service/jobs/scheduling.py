"""A round of the queue in the calendar: catching up with bookings, and carrying out a plan."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import cycle, groupby, islice

from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.job_outcomes import Verdict
from hive.reserve.domain.jobs import Attempt, Job, Place, with_attempt
from hive.reserve.domain.nodes import Gpu, fold_gpus
from hive.reserve.domain.scheduler.entries import Decision, Slot
from hive.reserve.domain.spans import moment, tick
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service.jobs import ending
from hive.reserve.service.jobs.agenda import Proposal, borrows
from hive.reserve.service.jobs.holding import booked_slot, hold, let_go, may_hold
from hive.reserve.service.permissions import any_booking
from hive.reserve.store.database import Transaction

_WORTH_TELLING = timedelta(seconds=30)


@dataclass(frozen=True, kw_only=True)
class Graces:
    """From SIGTERM to SIGKILL."""

    usual: timedelta
    preempted: timedelta

    @property
    def held_ahead(self) -> timedelta:
        """How far a preemptible job's booking reaches, which leaves it its notice of the next."""
        return 4 * self.preempted


def catch_up(tx: Transaction, graces: Graces) -> list[Job]:
    """Follow what has become of the jobs' bookings, and give the jobs that are left."""
    if not (jobs := tx.jobs.in_state("queued", "running")):
        return []
    now = tick(tx.now)
    bookings = {one.id: one for one in tx.bookings.find((now, now + 1))}

    def follow(job: Job) -> Job:
        if not (number := job.definition.inside or job.booking):
            return job
        if number not in bookings:
            bookings[number] = any_booking(tx, number)
        if job.attempt:
            return _follow_running(tx, job, job.attempt, bookings[number], graces)
        return _follow_queued(tx, job, bookings[number])

    return [job for job in map(follow, jobs) if not job.finished]


def _follow_queued(tx: Transaction, job: Job, booking: Booking) -> Job:
    if job.definition.inside is None:
        return job if booked_slot(tx, job) else tx.jobs.save(let_go(tx, job))
    if remaining(booking):
        return job
    reason = f"Booking {booking.id} was over before its turn came."
    return ending.finish(tx, job, Verdict("cancelled", reason=reason))


def _follow_running(
    tx: Transaction, job: Job, attempt: Attempt, booking: Booking, graces: Graces
) -> Job:
    if attempt.stop:
        return job
    if not (own := [one for one in booking.holds if one.gpu.id in attempt.devices]):
        return job  # Its node was started anew with other GPUs, and will tell that it is lost.
    end = min(one.start if one.cancelled else one.end for one in own)
    if end < attempt.held_until and end <= tx.now:
        return ending.order_stop(tx, job, "released")
    if borrows(job, attempt):
        return _hold_further(tx, job, replace(attempt, held_until=end), booking, graces)
    if end == attempt.held_until:
        return job
    duration = job.definition.duration if job.definition.inside else None
    deadline = min(end, attempt.started_at + duration) if duration else end
    moved = replace(attempt, held_until=end, deadline=deadline, limit=deadline)
    return tx.jobs.save(with_attempt(job, moved))


def _hold_further(
    tx: Transaction, job: Job, attempt: Attempt, booking: Booking, graces: Graces
) -> Job:
    """A preemptible job's booking moves on with it, up to its deadline."""
    held, end = attempt.held_until, min(attempt.deadline, tx.now + graces.held_ahead)
    if end <= held or (end < attempt.deadline and end - held < graces.preempted):
        return job
    added = Slot(tuple(one.gpu for one in booking.holds), tick(held), tick(end))
    if may_hold(tx, replace(job, booking=None), added):  # What it has had counts too.
        tx.bookings.save(replace(booking, holds=tuple(replace(h, end=end) for h in booking.holds)))
        return tx.jobs.save(with_attempt(job, replace(attempt, held_until=end)))
    if tx.now >= held - attempt.grace:
        return ending.order_stop(tx, job, "preempted")
    return job


def carry_out(tx: Transaction, proposal: Proposal, graces: Graces) -> None:
    """What no longer fits is left for the next round."""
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
        new = let_go(tx, job)
    elif slot and slot != booked_slot(tx, job) and may_hold(tx, job, slot):
        new = hold(tx, job, slot)
    expected = moment(slot.start) if slot else None
    if not (expected and job.expected_start) or abs(expected - job.expected_start) > _WORTH_TELLING:
        new = replace(new, expected_start=expected)
    if (new := replace(new, reason=ending.storable(reason))) != job:
        tx.jobs.save(new)


def _start(tx: Transaction, job: Job, planned: Slot, graces: Graces) -> None:
    """It keeps the planned end, since the plan has the next job begin there."""
    slot, definition = replace(planned, start=tick(tx.now)), job.definition
    if slot.start >= slot.end:
        return
    deadline = limit = held_until = moment(slot.end)
    if definition.inside:
        held = remaining(any_booking(tx, definition.inside))
        ends = {one.gpu.id: one.end for one in held if one.start <= tx.now}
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
        job = hold(tx, job, slot)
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
    """It comes out of the job's own time, so a short job gets less."""
    return min(graces.preempted if job.definition.preemptible else graces.usual, length / 10)


def _places(gpus: Sequence[Gpu], parameter_servers: int) -> tuple[Place, ...]:
    in_order = sorted(gpus, key=lambda gpu: (gpu.node, gpu.position))
    workers = [
        Place(node_id=node_id, node=name, devices=tuple(gpu.id for gpu in own))
        for (node_id, name), own in groupby(in_order, lambda gpu: (gpu.node_id, gpu.node))
    ]
    servers = (replace(one, devices=()) for one in islice(cycle(workers), parameter_servers))
    return (*workers, *servers)
