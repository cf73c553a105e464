"""The steps in the life of a job's attempt. Each takes one transaction, and is safe to repeat."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, Concatenate, ParamSpec, TypeAlias

from hive.core import RankState
from hive.reserve.domain import job_outcomes
from hive.reserve.domain.bookings import remaining
from hive.reserve.domain.job_outcomes import JobOutcome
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
"""A function of this module that takes a job one step further, and returns the updated job."""


def running_attempt(tx: Transaction, job_id: int, run: str) -> tuple[Job, Attempt] | None:
    """Return the job and its attempt, provided that `run` is still its running attempt."""
    job = tx.jobs.get(job_id)
    if job and job.state == "running" and job.attempt and job.attempt.run == run:
        return job, job.attempt
    return None


def order_stop(tx: Transaction, job: Job, stop: Stop, why: str | None = None) -> Job:
    """Mark the job's attempt to be stopped for this cause.

    An earlier cause is kept, except that a kill always wins, so that the job is not queued again.
    """
    attempt = job.attempts[-1]
    if attempt.stop and stop != "killed":
        return job
    attempt = replace(attempt, stop=stop)
    job = with_attempt(replace(job, reason=clean_reason(why)), attempt)
    if attempt.phase == "preparing":
        return conclude(tx, job, job_outcomes.never_ran(attempt, why), ran=False)
    return tx.jobs.save(job)


def kill(tx: Transaction, user: str, jobs: Sequence[Job]) -> list[Job]:
    """Kill the unfinished ones among these jobs, and send each other owner one notice."""
    others = defaultdict(list)
    for job in jobs:
        if job.user != user and not job.finished:
            others[job.user].append(job)
    for first, *more in others.values():
        what = f"and {len(more):,} more were" if more else "was"
        _notify_user(
            tx, replace(first, reason=None), f"{what} killed by {user}", f"killed:{first.id}"
        )
    return [_kill(tx, user, job) for job in jobs]


def _kill(tx: Transaction, user: str, job: Job) -> Job:
    if job.finished:
        return job
    tx.audit.add(user, "kill", f"job:{job.id}")
    if job.state == "queued":
        return finish(tx, job, JobOutcome("cancelled", reason=job_outcomes.KILLED), by=user)
    return order_stop(tx, job, "killed")


def exclude_node(tx: Transaction, job: Job, node_id: str, why: str) -> Job:
    """Abandon an attempt that is being prepared, and keep its whole submission off this node.

    The job is queued again, unless too few nodes are left for it.
    """
    definition, gpus = job.definition, tx.nodes.catalog().present
    where = definition.where or NodeConstraint(nodes=tuple(sorted({gpu.node_id for gpu in gpus})))
    barred = {gpu.id for gpu in gpus if gpu.node_id == node_id}
    where = NodeConstraint(
        nodes=tuple(other_id for other_id in where.nodes if other_id != node_id),
        devices=tuple(other_id for other_id in where.devices if other_id not in barred),
    )
    if booking := tx.bookings.get(definition.inside) if definition.inside else None:
        gpus = [hold.gpu for hold in remaining(booking)]
    if len(where.node_ids(gpus)) < definition.nodes:
        return order_stop(tx, job, "unstartable", f"{why} Submit it again from that folder.")
    definition = replace(definition, where=where)
    tx.jobs.redefine(job.submission, definition)
    return order_stop(tx, replace(job, definition=definition), "late", why)


def cancel_stranded(tx: Transaction, user: str, job: Job, nodes: str) -> Job:
    """Cancel a queued job that would wait forever, because nodes that it needs were removed."""
    reason = f"It needs {nodes}, which was removed."
    _notify_user(tx, replace(job, reason=reason), "was cancelled", "stranded")
    return finish(tx, job, JobOutcome("cancelled", reason=reason), by=user)


def notify_extension_not_applied(tx: Transaction, job: Job, why: str) -> Job:
    """Tell the job's user that its extension has not reached its node."""
    attempt = job.attempts[-1]
    if (
        attempt.armed_for
        and attempt.armed_for < attempt.deadline
        and not job.definition.preemptible
    ):
        what = f"may still be ended at {when(attempt.armed_for)}, although it was extended"
        reason = f"{why} The watcher keeps trying."
        _notify_user(tx, replace(job, reason=reason), what, f"unextended:{tick(attempt.deadline)}")
    return job


def conclude_from(tx: Transaction, job: Job, ranks: Sequence[RankState]) -> Job:
    """Conclude the attempt from how its ranks ended, at the time that its nodes recorded."""
    attempt = job.attempts[-1]
    verdict = job_outcomes.verdict(attempt, ranks, job.reason)
    if verdict == job_outcomes.PREEMPTED and not job.definition.preemptible:
        verdict = job_outcomes.NOT_EXTENDED
    job = conclude(tx, job, verdict)
    ends = [rank.ended_at for rank in ranks if rank.ended_at]
    if not job.finished or len(ends) < len(ranks):
        return job
    # The ranks' times are on this machine's clock, which may differ from the calendar's.
    ended_at = tx.now - max(datetime.now(UTC) - max(ends), timedelta())
    return tx.jobs.save(replace(job, ended_at=max(ended_at, attempt.started_at)))


def conclude(tx: Transaction, job: Job, verdict: JobOutcome, *, ran: bool = True) -> Job:
    """End the job's attempt, and then finish the job or queue it again.

    Without `ran`, the attempt never reached a node, and is dropped from the job's record.
    """
    job = with_attempt(job, replace(job.attempts[-1], phase="over"))
    job = job if ran else replace(job, attempts=job.attempts[:-1])
    if verdict.state != "queued":
        return finish(tx, job, verdict)
    if ran:
        _record_unfetched(tx, job, job.attempts[-1:])
    tx.audit.add(WATCHER, "requeue", f"job:{job.id}", clean_reason(verdict.reason) or "")
    if verdict == job_outcomes.PREEMPTED:
        _notify_user(
            tx, job, "was preempted, and is queued again", f"preempted:{len(job.attempts)}"
        )
        job = replace(job, queued_at=tx.now)
    job = replace(job, state="queued", reason=clean_reason(verdict.reason), expected_start=None)
    return tx.jobs.save(release_job_booking(tx, job))


def finish(tx: Transaction, job: Job, verdict: JobOutcome, *, by: str = WATCHER) -> Job:
    """Give the job its final state, release its booking, and notify its user of a failure."""
    job = replace(
        job,
        state=verdict.state,
        exit_code=verdict.exit_code,
        reason=clean_reason(verdict.reason),
        expected_start=None,
        ended_at=tx.now,
    )
    status = "" if job.exit_code is None else f" with status {job.exit_code}"
    tx.audit.add(by, "end", f"job:{job.id}", job.state + status)
    if job.state == "failed":
        _notify_user(tx, job, f"has failed{status}", job.state)
    elif job.state == "lost":
        _notify_user(tx, job, "was lost", job.state)
    elif verdict.reason == job_outcomes.STOPPED:
        _notify_user(tx, job, "was stopped on its node", f"stopped:{job.id}")
    _record_unfetched(tx, job, job.started)
    return tx.jobs.save(release_job_booking(tx, job, by=by))


def _record_unfetched(tx: Transaction, job: Job, attempts: Sequence[Attempt]) -> None:
    """Record that these attempts may have left files that exist only on their nodes."""
    if job.definition.work.witnesses is None:  # A shared folder is the user's own.
        tx.jobs.add_unfetched(
            job.id, {place.node_id for attempt in attempts for place in attempt.places}
        )


def clean_reason(reason: str | None) -> str | None:
    """Shorten a reason and remove control characters, since it may quote a node's output."""
    return reason and plain(reason, MAX_REASON_LENGTH)


def _notify_user(tx: Transaction, job: Job, what: str, key: str) -> None:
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
    running = running_attempt(tx, job_id, run)
    return step(tx, running[0], *args, **kwargs) if running else None


def supervised_job(tx: Transaction, job_id: int, run: str) -> tuple[Job | None, frozenset[str]]:
    """Return the job unless this run of it is over, and the ids of the removed nodes."""
    running = running_attempt(tx, job_id, run)
    return running[0] if running else None, tx.nodes.catalog().retired_nodes


def update_attempt(tx: Transaction, job: Job, /, **fields: Any) -> Job:
    """Change these fields of the job's last attempt."""
    return tx.jobs.save(with_attempt(job, replace(job.attempts[-1], **fields)))


def set_reason(tx: Transaction, job: Job, reason: str | None) -> Job:
    """Change the text that explains the job's state."""
    return tx.jobs.save(replace(job, reason=reason))


def clear_unfetched(tx: Transaction, job_id: int, node_id: str) -> None:
    """Record that the job has left no results on this node."""
    tx.jobs.forget_unfetched(job_id, node_id)
