"""Every step in the life of an attempt. Each is one transaction, and harmless to repeat."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, Concatenate, ParamSpec, TypeAlias

from hive.core import RankState
from hive.reserve.domain import job_outcomes
from hive.reserve.domain.bookings import remaining
from hive.reserve.domain.job_outcomes import Verdict
from hive.reserve.domain.jobs import Attempt, Job, NodeConstraint, Stop, with_attempt
from hive.reserve.domain.notices import Notice, plain
from hive.reserve.domain.spans import tick
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service.descriptions import when
from hive.reserve.service.jobs.bookings import release_job_booking
from hive.reserve.store.database import Transaction

MAX_REASON_LENGTH = 500


P = ParamSpec("P")

JobStep: TypeAlias = Callable[Concatenate[Transaction, Job, P], Job]
"""A function of this module that takes a job one step further, and returns it as it then is."""


def current(tx: Transaction, job_id: int, run: str) -> tuple[Job, Attempt] | None:
    """The job, as long as this run is what it is waiting for."""
    job = tx.jobs.get(job_id)
    if job and job.state == "running" and job.attempt and job.attempt.run == run:
        return job, job.attempt
    return None


def order_stop(tx: Transaction, job: Job, stop: Stop, why: str | None = None) -> Job:
    """The first cause stays, except that nothing may bring a killed job back."""
    attempt = job.attempts[-1]
    if attempt.stop and stop != "killed":
        return job
    attempt = replace(attempt, stop=stop)
    job = with_attempt(replace(job, reason=storable(why)), attempt)
    if attempt.phase == "preparing":
        return conclude(tx, job, job_outcomes.never_ran(attempt, why), ran=False)
    return tx.jobs.save(job)


def kill(tx: Transaction, user: str, jobs: Sequence[Job]) -> list[Job]:
    """Kill the unfinished ones among these jobs. Each other user gets one notice for theirs."""
    others = defaultdict(list)
    for job in jobs:
        if job.user != user and not job.finished:
            others[job.user].append(job)
    for first, *more in others.values():
        what = f"and {len(more):,} more were" if more else "was"
        _tell(tx, replace(first, reason=None), f"{what} killed by {user}", f"killed:{first.id}")
    return [_kill(tx, user, job) for job in jobs]


def _kill(tx: Transaction, user: str, job: Job) -> Job:
    if job.finished:
        return job
    tx.audit.add(user, "kill", f"job:{job.id}")
    if job.state == "queued":
        return finish(tx, job, Verdict("cancelled", reason=job_outcomes.KILLED), by=user)
    return order_stop(tx, job, "killed")


def bar_node(tx: Transaction, job: Job, node_id: str, why: str) -> Job:
    """Give up an attempt that is being prepared, and keep its whole submission off this node.

    The job is queued again, unless too few nodes are left for it.
    """
    definition, gpus = job.definition, tx.nodes.catalog().present
    where = definition.where or NodeConstraint(nodes=tuple(sorted({gpu.node_id for gpu in gpus})))
    barred = {gpu.id for gpu in gpus if gpu.node_id == node_id}
    where = NodeConstraint(
        nodes=tuple(one for one in where.nodes if one != node_id),
        devices=tuple(one for one in where.devices if one not in barred),
    )
    if booking := tx.bookings.get(definition.inside) if definition.inside else None:
        gpus = [hold.gpu for hold in remaining(booking)]
    if len(where.node_ids(gpus)) < definition.nodes:
        return order_stop(tx, job, "unstartable", f"{why} Submit it anew from that folder.")
    definition = replace(definition, where=where)
    tx.jobs.redefine(job.submission, definition)
    return order_stop(tx, replace(job, definition=definition), "late", why)


def strand(tx: Transaction, user: str, job: Job, nodes: str) -> Job:
    """Cancel a queued job that would otherwise wait for ever."""
    reason = f"It needs {nodes}, which was removed."
    _tell(tx, replace(job, reason=reason), "was cancelled", "stranded")
    return finish(tx, job, Verdict("cancelled", reason=reason), by=user)


def tell_of_old_limit(tx: Transaction, job: Job, why: str) -> Job:
    """Tell the job's user that its extension has not reached its node."""
    attempt = job.attempts[-1]
    if (
        attempt.armed_for
        and attempt.armed_for < attempt.deadline
        and not job.definition.preemptible
    ):
        what = f"may still be ended at {when(attempt.armed_for)}, although it was extended"
        reason = f"{why} The watcher keeps trying."
        _tell(tx, replace(job, reason=reason), what, f"unextended:{tick(attempt.deadline)}")
    return job


def conclude_from(tx: Transaction, job: Job, ranks: Sequence[RankState]) -> Job:
    """Conclude the attempt from how its ranks ended, and at the time that its nodes recorded."""
    attempt = job.attempts[-1]
    verdict = job_outcomes.verdict(attempt, ranks, job.reason)
    if verdict == job_outcomes.PREEMPTED and not job.definition.preemptible:
        verdict = job_outcomes.NOT_EXTENDED
    job = conclude(tx, job, verdict)
    ends = [rank.ended_at for rank in ranks if rank.ended_at]
    if not job.finished or len(ends) < len(ranks):
        return job
    # The ranks' times are by this machine's clock, and the calendar's may differ.
    ended_at = tx.now - max(datetime.now(UTC) - max(ends), timedelta())
    return tx.jobs.save(replace(job, ended_at=max(ended_at, attempt.started_at)))


def conclude(tx: Transaction, job: Job, verdict: Verdict, *, ran: bool = True) -> Job:
    """An attempt that no node has heard of leaves no record."""
    job = with_attempt(job, replace(job.attempts[-1], phase="over"))
    job = job if ran else replace(job, attempts=job.attempts[:-1])
    if verdict.state != "queued":
        return finish(tx, job, verdict)
    if ran:
        _note_results(tx, job, job.attempts[-1:])
    tx.audit.add(WATCHER, "requeue", f"job:{job.id}", storable(verdict.reason) or "")
    if verdict == job_outcomes.PREEMPTED:
        _tell(tx, job, "was preempted, and is queued again", f"preempted:{len(job.attempts)}")
        job = replace(job, queued_at=tx.now)
    job = replace(job, state="queued", reason=storable(verdict.reason), expected_start=None)
    return tx.jobs.save(release_job_booking(tx, job))


def finish(tx: Transaction, job: Job, verdict: Verdict, *, by: str = WATCHER) -> Job:
    job = replace(
        job,
        state=verdict.state,
        exit_code=verdict.exit_code,
        reason=storable(verdict.reason),
        expected_start=None,
        ended_at=tx.now,
    )
    status = "" if job.exit_code is None else f" with status {job.exit_code}"
    tx.audit.add(by, "end", f"job:{job.id}", job.state + status)
    if job.state == "failed":
        _tell(tx, job, f"has failed{status}", job.state)
    elif job.state == "lost":
        _tell(tx, job, "was lost", job.state)
    elif verdict.reason == job_outcomes.STOPPED:
        _tell(tx, job, "was stopped on its node", f"stopped:{job.id}")
    _note_results(tx, job, job.started)
    return tx.jobs.save(release_job_booking(tx, job, by=by))


def _note_results(tx: Transaction, job: Job, attempts: Sequence[Attempt]) -> None:
    """Record that these attempts may have left files that exist only on their nodes."""
    if job.definition.work.witnesses is None:  # A shared folder is the user's own.
        tx.jobs.add_unfetched(job.id, {place.node_id for one in attempts for place in one.places})


def storable(reason: str | None) -> str | None:
    """It may quote what a node printed."""
    return reason and plain(reason, MAX_REASON_LENGTH)


def _tell(tx: Transaction, job: Job, what: str, key: str) -> None:
    """Send a notice, unless one with this key was sent for the job's submission."""
    title = f" ({job.title})" if job.title else ""
    logs = f"`hive reserve logs {job.id}` shows its output."
    tx.notices.send(
        Notice(
            kind="job",
            key=f"submission:{job.submission}:{key}",
            user=job.user,
            title=f"Job {job.id}{title} {what}",
            text=f"{job.reason or ''}\n{logs}".strip(),
            # A reason can name the job's folder.
            public_text=job.reason and f"`hive reserve jobs {job.id}` says why.\n{logs}",
        )
    )


def add_witness(tx: Transaction, job_id: int, node_id: str, location: str) -> None:
    """Record that a node has proved that it shares the folder of a job's submission."""
    if job := tx.jobs.get(job_id):
        work = job.definition.work
        work = replace(work, witnesses={**(work.witnesses or {}), node_id: location})
        tx.jobs.redefine(job.submission, replace(job.definition, work=work))


def apply_if_current(
    tx: Transaction, job_id: int, run: str, step: JobStep[P], /, *args: P.args, **kwargs: P.kwargs
) -> Job | None:
    """Apply a step to a job and return the job, or return None if this run of it is over."""
    running = current(tx, job_id, run)
    return step(tx, running[0], *args, **kwargs) if running else None


def supervised_job(tx: Transaction, job_id: int, run: str) -> tuple[Job | None, frozenset[str]]:
    """Return the job unless this run of it is over, and the ids of the removed nodes."""
    running = current(tx, job_id, run)
    return running[0] if running else None, tx.nodes.catalog().retired_nodes


def update_attempt(tx: Transaction, job: Job, /, **fields: Any) -> Job:
    """Change these fields of the job's last attempt."""
    return tx.jobs.save(with_attempt(job, replace(job.attempts[-1], **fields)))


def set_reason(tx: Transaction, job: Job, reason: str | None) -> Job:
    """Change what the job gives as the reason for its state."""
    return tx.jobs.save(replace(job, reason=reason))


def clear_unfetched(tx: Transaction, job_id: int, node_id: str) -> None:
    """Record that the job has left no results on this node."""
    tx.jobs.forget_unfetched(job_id, node_id)
