"""Permission checks, and the version checks of optimistic locking.

Everyone can see every booking and the queue, but only a job's user and the admins can see its
details. Writers hold a lock, so nothing changes between a check and the write that follows it.
"""

import logging
from dataclasses import replace

from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.errors import ConflictError, ForbiddenError
from hive.reserve.domain.jobs import PUBLIC_OPTIONS, CommandSpec, Job, JobSpec, no_such
from hive.reserve.domain.requests import ABSENT, no_such_booking
from hive.reserve.domain.rules import Group, Rule, User, subject_of
from hive.reserve.store.database import Transaction

MAX_ADMINS_NAMED = 5


def is_admin(tx: Transaction, user: str) -> bool:
    """Return whether the user has the admin role."""
    return user in tx.rules.policy().admins


def may_administer(tx: Transaction, user: str) -> bool:
    """Return whether the user is an admin, or the calendar has no admin yet."""
    return is_admin(tx, user) or not tx.rules.policy().admins


def is_non_admin_member(tx: Transaction, user: str) -> bool:
    """Return whether the user is not an admin and may have logged in through a server."""
    return not is_admin(tx, user) and tx.rules.has_passwords()


def require_admin(tx: Transaction, user: str, deed: str) -> None:
    """Raise `ForbiddenError` unless the user may administer the calendar.

    `deed` completes the sentence "Only an admin can ...".
    """
    if not may_administer(tx, user):
        admins = ", ".join(tx.rules.policy().admins[:MAX_ADMINS_NAMED])
        raise ForbiddenError(
            f"Only an admin can {deed}, and {user} is not an admin.", remedy=f"Ask {admins}."
        )


def make_first_admin(tx: Transaction, user: str) -> None:
    """Make an admin of the first user to set rules, so that nobody can lock them out."""
    policy = tx.rules.policy()
    if user in policy.admins:
        return
    known = (other for other in policy.rules.users if other.name == user)
    account = next(known, None) or User(name=user, groups=policy.default_groups)
    tx.rules.save_user(replace(account, role="admin"))
    tx.audit.add(user, "promote", f"user:{user}", "admin, as the first to set rules")
    logging.getLogger("hive").warning("This calendar had no admin, so %s is now one.", user)


def any_booking(tx: Transaction, booking_id: int) -> Booking:
    """Return a booking, whoever holds it, or raise `NotFoundError`."""
    if booking := tx.bookings.get(booking_id):
        return booking
    raise no_such_booking(booking_id)


def own_booking(
    tx: Transaction, user: str, booking_id: int, *, version: int | None = None
) -> Booking:
    """Return a booking that the user may change, provided that it is at `version`, if given."""
    booking = any_booking(tx, booking_id)
    if booking.user != user and not is_admin(tx, user):
        raise ForbiddenError(
            f"Booking {booking_id} is {booking.user}'s.",
            remedy="Only its holder or an admin can change it.",
        )
    require_version(f"booking:{booking_id}", booking.version, version)
    return booking


_HIDDEN_VALUES = {"(hidden)": ""}
"""Replaces a sweep's names and values, so others can still see that the job is in a sweep."""


def any_job(tx: Transaction, job_id: int) -> Job:
    """Return a job, whoever submitted it, or raise `NotFoundError`."""
    if job := tx.jobs.get(job_id):
        return job
    raise no_such("job", job_id)


def own_job(tx: Transaction, user: str, job_id: int, *, or_admin: bool = True) -> Job:
    """Return a job that belongs to the user. With `or_admin`, an admin gets anyone's job."""
    return require_own(tx, user, any_job(tx, job_id), or_admin=or_admin)


def require_own(tx: Transaction, user: str, job: Job, *, or_admin: bool = True) -> Job:
    """Return the job if it belongs to the user or, with `or_admin`, if the user is an admin."""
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
    public = {name: getattr(job.definition, name) for name in PUBLIC_OPTIONS}
    definition = JobSpec(
        work=CommandSpec(command=()), title=job.title, where=job.definition.where, **public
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


def rule_versions(tx: Transaction) -> dict[str, int]:
    """Return the version of every user, group and rule, by its subject."""
    rules = tx.rules.policy().rules
    items: list[User | Group | Rule] = [*rules.users, *rules.groups]
    items += [*rules.grants, *rules.limits, *rules.quotas]
    return {subject: tx.rules.version(subject) for subject in map(subject_of, items)}


def require_rule_version(tx: Transaction, subject: str, version: int | None) -> None:
    """Refuse unless the user, group or rule is at this version. None accepts any."""
    if version is not None:
        require_version(subject, rule_versions(tx).get(subject, ABSENT), version)


def require_version(subject: str, current: int, version: int | None) -> None:
    """Refuse unless `version` is None or the current one."""
    if version is None or version == current:
        return
    kind, _, name = subject.partition(":")
    what = f"{kind} {name}" if kind in ("booking", "maintenance") else f"{kind} '{name[:100]}'"
    if current == ABSENT:
        raise ConflictError(
            f"The {what} has been removed since you read it. Nothing was changed.",
            remedy="If it should exist, add it again.",
        )
    if version == ABSENT:
        raise ConflictError(
            f"There is a {what} already. Nothing was changed.",
            remedy="Choose another name, or change the one that exists.",
        )
    raise ConflictError(
        f"The {what} has changed since you read it: it is at version {current}, not {version}.",
        remedy="Nothing was changed. Look at it again, and repeat your change if it still applies.",
    )
