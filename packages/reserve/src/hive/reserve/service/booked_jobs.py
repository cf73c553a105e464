"""Protects the jobs in a booking from a mistaken change to it, and tells their owners of others."""

from collections.abc import Sequence

from hive.core import RefusedError, format_time
from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.jobs import Job
from hive.reserve.domain.notices import Notice
from hive.reserve.store.database import Transaction

_MOST_NAMED = 5


def before_change(
    tx: Transaction,
    user: str,
    old: Booking,
    new: Booking,
    *,
    spare_jobs: bool = False,
    why: str | None = None,
) -> None:
    """Deal with the jobs that a change to a booking would end or cut short. Call it before saving.

    With `spare_jobs` such a change is refused. Otherwise their owner gets a notice, unless the
    change is their own.
    """
    if not (spare_jobs or user != old.user) or not (jobs := _cut_short(tx, old, new)):
        return
    if spare_jobs:
        raise _ambiguity(tx, old, jobs)
    if not (held := remaining(new)):
        deed = "cancelled" if new.cancelled_at else "released"
    elif len(held) < len(remaining(old)):
        deed = "released a part of"
    else:
        deed = f"moved to {format_time(new.end)} the end of"
    verb = "was" if len(jobs) == 1 else "were"
    notice = Notice(
        kind="job",
        key=f"booking:{old.id}:cut:{len(held)}:{new.end.isoformat()}",
        user=old.user,
        title=f"{_named(jobs).capitalize()} {verb} {'cut short' if held else 'ended'} by {user}",
        text=f"{user} {deed} booking {old.id}{f' ({why})' if why else ''}.\n"
        f"`hive reserve jobs {jobs[0].id}` shows the state, and `rerun` queues a job again.",
    )
    tx.notices.send(notice)


def _cut_short(tx: Transaction, old: Booking, new: Booking) -> list[Job]:
    """Return the jobs that lose time or GPUs. One that only loses its booked start stays queued."""
    before, after = ({hold.gpu.id: hold for hold in remaining(each)} for each in (old, new))
    lost = {
        gpu_id
        for gpu_id, hold in before.items()
        if gpu_id not in after or after[gpu_id].end < hold.end
    }
    is_smaller = len(after) < len(before) or new.end < old.end
    is_smaller |= new.end - new.start < old.end - old.start
    if not is_smaller or old.id not in tx.jobs.bookings_in_use():
        return []

    def suffers(job: Job) -> bool:
        if not (attempt := job.attempt):
            return job.definition.inside == old.id
        return (
            old.id == (job.definition.inside or job.booking)
            and attempt.stop is None
            and any(
                gpu_id not in after or after[gpu_id].end < attempt.deadline
                for gpu_id in lost.intersection(attempt.devices)
            )
        )

    return list(filter(suffers, tx.jobs.in_state("queued", "running")))


def _ambiguity(tx: Transaction, booking: Booking, jobs: Sequence[Job]) -> RefusedError:
    number, named = booking.id, _named(jobs)
    if job := tx.jobs.get(number):
        other = f"job:{number} for job {number} ({job.user}'s, {job.state})"
    else:
        other = f"job:N for a job; there is no job {number}"
    return RefusedError(
        f"{number} could mean booking {number} or job {number}, "
        f"and this change to the booking would end or cut short {booking.user}'s {named}.",
        remedy=f"Write booking:{number} for the booking with {named}, or {other}.",
    )


def _named(jobs: Sequence[Job]) -> str:
    numbers = ", ".join(str(job.id) for job in jobs[:_MOST_NAMED])
    more = f" and {len(jobs) - _MOST_NAMED:,} more" if len(jobs) > _MOST_NAMED else ""
    return f"{'job' if len(jobs) == 1 else 'jobs'} {numbers}{more}"
