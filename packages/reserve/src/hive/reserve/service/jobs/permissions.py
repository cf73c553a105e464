"""Everyone sees the queue. Only a job's user and the admins see into a job, or change it."""

from dataclasses import replace

from hive.reserve.domain.errors import ForbiddenError
from hive.reserve.domain.job_requests import no_such
from hive.reserve.domain.jobs import CommandSpec, Job, JobSpec
from hive.reserve.service.permissions import is_admin
from hive.reserve.store.database import Transaction

_HIDDEN_VALUES = {"(hidden)": ""}
"""Stands for the names and values of a sweep, and so still tells that the job is part of one."""


def any_job(tx: Transaction, job_id: int) -> Job:
    if job := tx.jobs.get(job_id):
        return job
    raise no_such("job", job_id)


def own_job(tx: Transaction, user: str, job_id: int, *, or_admin: bool = True) -> Job:
    return require_own(tx, user, any_job(tx, job_id), or_admin=or_admin)


def require_own(tx: Transaction, user: str, job: Job, *, or_admin: bool = True) -> Job:
    if job.user != user and not (or_admin and is_admin(tx, user)):
        who = "Only its user or an admin can" if or_admin else "Only its user can"
        raise ForbiddenError(f"Job {job.id} is {job.user}'s.", remedy=f"{who} do that.")
    return job


def seen_by(tx: Transaction, user: str, job: Job) -> Job:
    """Return the job without what this user may not see of it."""
    if job.user == user:
        return job
    if is_admin(tx, user):
        work = replace(job.definition.work, env={})
        return replace(job, definition=replace(job.definition, work=work))
    return _public_part(job)


def _public_part(job: Job) -> Job:
    """Copy only the fields that everyone may see, so that a new field is private until named here.

    The reason is private, since it can name the job's folder or quote what its setup printed.
    """
    own = job.definition
    definition = JobSpec(
        work=CommandSpec(command=()),
        title=job.title,
        count=own.count,
        nodes=own.nodes,
        duration=own.duration,
        start=own.start,
        inside=own.inside,
        where=own.where,
        model=own.model,
        min_memory_mib=own.min_memory_mib,
        preemptible=own.preemptible,
        parameter_servers=own.parameter_servers,
        max_running=own.max_running,
    )
    return Job(
        id=job.id,
        user=job.user,
        submission=job.submission,
        definition=definition,
        values=_HIDDEN_VALUES if job.values else {},
        folder="",
        state=job.state,
        exit_code=job.exit_code,
        submitted_at=job.submitted_at,
        queued_at=job.queued_at,
        expected_start=job.expected_start,
        ended_at=job.ended_at,
        booking=job.booking,
        attempts=job.attempts,
    )
