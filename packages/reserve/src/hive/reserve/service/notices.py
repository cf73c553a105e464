"""Telling the holder of a booking who else has changed its GPUs or times, and why."""

from collections.abc import Iterator, Sequence

from hive.reserve.domain.bookings import Booking, holds_the_same, remaining
from hive.reserve.domain.jobs import Job
from hive.reserve.domain.notices import Kind, Notice
from hive.reserve.domain.runs import end_on, outlived_by
from hive.reserve.service import booked_jobs, descriptions
from hive.reserve.store.database import Transaction

_MOST_LISTED = 10


def tell_holder(
    tx: Transaction,
    actor: str,
    old: Booking,
    new: Booking,
    *,
    why: str | None,
    later: Sequence[Booking] = (),
) -> None:
    """Send one notice of a saved change, unless it is the holder's own or only changes texts.

    `later` are the bookings that were made for time that it would otherwise have lost.
    """
    if actor == old.user or holds_the_same(old, new):
        return
    deed = _deed(old, new, continues=bool(later))
    kind: Kind = "reminder"
    title = f"Your {descriptions.named(old)} was {deed} by {actor}"
    lines = [
        f"Booking {old.id} was {deed} by {actor}.",
        _reason_line(why),
        f"It had {descriptions.holds(remaining(old))}.",
    ]
    if left := remaining(new):
        lines.append(f"It now has {descriptions.holds(left)}.")
    lines += (
        f"Booking {b.id} is yours too: {descriptions.holds(b.holds)}." for b in later[:_MOST_LISTED]
    )
    if len(later) > _MOST_LISTED:
        lines.append("`hive reserve list` shows the further ones.")
    lines += _fate_of_runs(tx, old, new)
    if jobs := booked_jobs.cut_short(tx, old, new):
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


def _fate_of_runs(tx: Transaction, old: Booking, new: Booking) -> Iterator[str]:
    """Say which runs now end earlier, and which go on without some of their nodes' GPUs."""
    has_outliving_run = False
    for run in [run for run in tx.runs.of(old.id) if not run.ended][:_MOST_LISTED]:
        end = end_on(new, run.node_ids)
        if end < end_on(old, run.node_ids):
            moment = f"at {descriptions.when(end)}" if end > tx.now else "now"
            yield f"run:{run.id} is ended {moment}."
        if lost := [hold for hold in outlived_by(run, new) if hold not in old.holds]:
            has_outliving_run = True
            yield f"run:{run.id} goes on when the booking loses {descriptions.ends(lost)}."
    if has_outliving_run:
        yield descriptions.LEAVE_LOST_GPUS


def _deed(old: Booking, new: Booking, *, continues: bool) -> str:
    before, after = ({hold.gpu.id: hold for hold in remaining(each)} for each in (old, new))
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
    deed = "ended" if ended else "cut short"
    return f"{booked_jobs.named(jobs).capitalize()} {verb} {deed} by {actor}"
