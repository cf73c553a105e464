"""Everyone sees the queue. Only a job's user and the admins see into a job, or change it."""

from dataclasses import replace

from hive.reserve.domain.jobs import Job, Work
from hive.reserve.service.errors import ForbiddenError
from hive.reserve.service.jobs.values import no_such
from hive.reserve.service.permissions import is_admin
from hive.reserve.store.database import Transaction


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
    """A command can hold a secret until it runs, and variables at any time."""
    if job.user == user:
        return job
    if is_admin(tx, user):
        work = replace(job.definition.work, env={})
        return replace(job, definition=replace(job.definition, work=work))
    return replace(
        job,
        definition=replace(job.definition, work=Work(command=()), title=job.title),
        values=dict.fromkeys(job.values, ""),
        folder="",
        reason=None if job.attempts else job.reason,  # It can quote what its setup printed.
    )
