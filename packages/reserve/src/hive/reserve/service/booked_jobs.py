"""Protects the jobs in a booking from a mistaken change to it."""

from collections.abc import Sequence

from hive.core import RefusedError
from hive.reserve.domain.bookings import Booking, ending_early, remaining
from hive.reserve.domain.jobs import Job
from hive.reserve.store.database import Transaction

_MOST_NAMED = 5


def refuse_if_cut_short(tx: Transaction, old: Booking, new: Booking) -> None:
    """Refuse a change to a booking that would end a job in it, or cut one short."""
    if jobs := cut_short(tx, old, new):
        raise _ambiguity(tx, old, jobs)


def cut_short(tx: Transaction, old: Booking, new: Booking) -> list[Job]:
    """Return the jobs that lose time or GPUs. One that only loses its booked start stays queued."""
    before, after = ({hold.gpu.id: hold for hold in remaining(each)} for each in (old, new))
    lost = {
        gpu_id
        for gpu_id, hold in before.items()
        if gpu_id not in after or after[gpu_id].end < hold.end
    }
    is_smaller = len(after) < len(before) or new.end < old.end
    is_smaller |= new.end - new.start < old.end - old.start
    is_smaller |= bool(ending_early(new)) and bool(lost)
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
    number, which = booking.id, named(jobs)
    if job := tx.jobs.get(number):
        other = f"job:{number} for job {number} ({job.user}'s, {job.state})"
    else:
        other = f"job:N for a job; there is no job {number}"
    return RefusedError(
        f"{number} could mean booking {number} or job {number}, "
        f"and this change to the booking would end or cut short {booking.user}'s {which}.",
        remedy=f"Write booking:{number} for the booking with {which}, or {other}.",
    )


def named(jobs: Sequence[Job]) -> str:
    numbers = ", ".join(str(job.id) for job in jobs[:_MOST_NAMED])
    more = f" and {len(jobs) - _MOST_NAMED:,} more" if len(jobs) > _MOST_NAMED else ""
    return f"{'job' if len(jobs) == 1 else 'jobs'} {numbers}{more}"
