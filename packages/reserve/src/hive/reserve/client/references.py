"""Resolves a user's reference to a booking: `12`, `booking:12`, or `job:7` for a job's booking."""

from hive.core import InputError, RefusedError
from hive.reserve.api.protocol import Calendar
from hive.reserve.domain.jobs import Job, parse_job_id
from hive.reserve.domain.requests import parse_booking_id


def is_bare(reference: str) -> bool:
    """Return whether it is only a number, which the user may have meant as a job's."""
    return ":" not in reference


def named_job(calendar: Calendar, user: str, reference: int | str) -> Job | None:
    """Return the job if the reference has the form `job:7`."""
    if isinstance(reference, str) and reference.strip().startswith(("job:", "sweep:")):
        return calendar.jobs.get(user, parse_job_id(reference))
    return None


def booking_id_of(calendar: Calendar, user: str, reference: int | str) -> int:
    """Return the id of the booking that is named, or that the named job has or runs in."""
    if not (job := named_job(calendar, user, reference)):
        return parse_booking_id(reference) if isinstance(reference, str) else reference
    if booking_id := job.definition.inside or job.booking:
        return booking_id
    raise InputError(
        f"Job {job.id} has no booking, since it {'never ran' if job.finished else 'is queued'}.",
        remedy=f"`hive reserve jobs {job.id}` shows it.",
    )


def booking_id_to_extend(calendar: Calendar, user: str, reference: int | str) -> int:
    """Return the booking's id, but refuse a job that would get no more time from an extension."""
    if not (job := named_job(calendar, user, reference)):
        return booking_id_of(calendar, user, reference)
    definition, attempt = job.definition, job.attempt
    if job.finished or not attempt:
        problem = "has ended" if job.finished else "has not started yet"
    elif definition.preemptible:
        problem = "is preemptible"
    elif (
        definition.inside
        and definition.duration
        and attempt.started_at + definition.duration <= attempt.held_until
    ):
        problem = f"has a time limit of its own in booking {definition.inside}"
    else:
        return booking_id_of(calendar, user, reference)
    raise RefusedError(
        f"Job {job.id} {problem}, so it cannot be extended.",
        remedy=f"`hive reserve rerun {job.id} --for DURATION` queues it again with another limit.",
    )
