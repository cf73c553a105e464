"""Works out how a booking's change affects its jobs and runs, and notifies its holder."""

from collections.abc import Iterator, Sequence

from hive.core import RefusedError
from hive.reserve.domain.bookings import Booking, ending_early, has_same_holds, remaining
from hive.reserve.domain.jobs import Job
from hive.reserve.domain.notices import Kind, Notice
from hive.reserve.domain.runs import end_on, outlived_by
from hive.reserve.service import descriptions
from hive.reserve.store.database import Transaction

_MAX_JOBS_NAMED = 5


def refuse_ambiguous_id(tx: Transaction, old: Booking, new: Booking) -> None:
    """Refuse a change by a bare number, which could mean a job, if it would cut a job short."""
    if jobs := jobs_cut_short(tx, old, new):
        raise _ambiguous_id_refusal(tx, old, jobs)


def jobs_cut_short(tx: Transaction, old: Booking, new: Booking) -> list[Job]:
    """Return the jobs that lose time or GPUs. One that only loses its booked start stays queued."""
    before, after = ({hold.gpu.id: hold for hold in remaining(booking)} for booking in (old, new))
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

    def is_affected(job: Job) -> bool:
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

    return list(filter(is_affected, tx.jobs.in_state("queued", "running")))


def _ambiguous_id_refusal(tx: Transaction, booking: Booking, jobs: Sequence[Job]) -> RefusedError:
    number, which = booking.id, name_jobs(jobs)
    if job := tx.jobs.get(number):
        other = f"job:{number} for job {number} ({job.user}'s, {job.state})"
    else:
        other = f"job:N for a job; there is no job {number}"
    return RefusedError(
        f"{number} could mean booking {number} or job {number}, "
        f"and this change to the booking would end or cut short {booking.user}'s {which}.",
        remedy=f"Write booking:{number} for the booking with {which}, or {other}.",
    )


def name_jobs(jobs: Sequence[Job]) -> str:
    """Name the jobs for a message, as in "jobs 3, 4 and 2 more"."""
    numbers = ", ".join(str(job.id) for job in jobs[:_MAX_JOBS_NAMED])
    more = f" and {len(jobs) - _MAX_JOBS_NAMED:,} more" if len(jobs) > _MAX_JOBS_NAMED else ""
    return f"{'job' if len(jobs) == 1 else 'jobs'} {numbers}{more}"


_MAX_LISTED = 10


def notify_holder(
    tx: Transaction,
    actor: str,
    old: Booking,
    new: Booking,
    *,
    why: str | None,
    later: Sequence[Booking] = (),
) -> None:
    """Notify the holder of a saved change, unless they made it or only texts changed.

    `later` are the new bookings that keep the time after a gap.
    """
    if actor == old.user or has_same_holds(old, new):
        return
    verb = _describe_change(old, new, continues=bool(later))
    kind: Kind = "reminder"
    title = f"Your {descriptions.named(old)} was {verb} by {actor}"
    lines = [
        f"Booking {old.id} was {verb} by {actor}.",
        _reason_line(why),
        f"It had {descriptions.holds(remaining(old))}.",
    ]
    if left := remaining(new):
        lines.append(f"It now has {descriptions.holds(left)}.")
    lines += (
        f"Booking {remainder.id} is yours too: {descriptions.holds(remainder.holds)}."
        for remainder in later[:_MAX_LISTED]
    )
    if len(later) > _MAX_LISTED:
        lines.append("`hive reserve list` shows the others.")
    lines += _effects_on_runs(tx, old, new)
    if jobs := jobs_cut_short(tx, old, new):
        kind, title = "job", _title_for_jobs(jobs, actor, ended=not left)
        lines.append(
            f"`hive reserve jobs {jobs[0].id}` shows the state, and `rerun` queues a job again."
        )
    elif not left and old.state == "upcoming" and old.id in tx.jobs.booking_ids():
        lines.append("Its job stays in the queue.")
    key = f"booking:{old.id}:version:{new.version}"
    tx.notices.send(Notice(kind=kind, key=key, user=old.user, title=title, text="\n".join(lines)))


def _reason_line(why: str | None) -> str:
    if not (words := " ".join((why or "").split())):
        return "No reason was given."
    return f"Reason: {words}" + ("" if words.endswith((".", "!", "?")) else ".")


def _effects_on_runs(tx: Transaction, old: Booking, new: Booking) -> Iterator[str]:
    """Yield a line for each run that ends earlier, or that continues with fewer GPUs."""
    has_outliving_run = False
    for run in [run for run in tx.runs.of(old.id) if not run.ended][:_MAX_LISTED]:
        end = end_on(new, run.node_ids)
        if end < end_on(old, run.node_ids):
            moment = f"at {descriptions.when(end)}" if end > tx.now else "now"
            yield f"run:{run.id} is ended {moment}."
        if lost := [hold for hold in outlived_by(run, new) if hold not in old.holds]:
            has_outliving_run = True
            yield f"run:{run.id} goes on when the booking loses {descriptions.ends(lost)}."
    if has_outliving_run:
        yield descriptions.LEAVE_LOST_GPUS


def _describe_change(old: Booking, new: Booking, *, continues: bool) -> str:
    before, after = ({hold.gpu.id: hold for hold in remaining(booking)} for booking in (old, new))
    if continues:
        return "interrupted"
    if not after:
        return "cancelled" if new.state == "cancelled" else "ended"
    if after.keys() - before.keys() or (new.start != old.start and new.end != old.end):
        return "moved"
    if len(after) < len(before):
        return "given fewer GPUs"
    return "extended" if new.end > old.end or new.start < old.start else "shortened"


def _title_for_jobs(jobs: Sequence[Job], actor: str, *, ended: bool) -> str:
    verb = "was" if len(jobs) == 1 else "were"
    outcome = "ended" if ended else "cut short"
    return f"{name_jobs(jobs).capitalize()} {verb} {outcome} by {actor}"
