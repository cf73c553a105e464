"""Sends reminders and warnings shortly before a booking starts or ends."""

from collections import defaultdict

from hive.reserve.domain.bookings import Booking, ending_early, remaining
from hive.reserve.domain.nodes import UNKNOWN_USER, fold_gpus
from hive.reserve.domain.notices import Notice
from hive.reserve.domain.spans import tick
from hive.reserve.service.descriptions import LEAVE_LOST_GPUS, ends, named, when
from hive.reserve.service.watcher.enforcement import EnforcementRound, describe_process


def remind(round_: EnforcementRound) -> None:
    """Remind holders of starts and ends, and warn whoever is using a GPU that is booked soon."""
    for booking in round_.imminent:
        if booking.state == "upcoming" and round_.settings.protect.warn_ahead:
            _warn_ahead(round_, booking)
    for booking in round_.bookings:
        # A booking with a lease is managed by a program, which needs no reminder.
        if round_.settings.notices.reminders and not booking.lease_end and remaining(booking):
            _remind_holder(round_, booking)
        if round_.settings.notices.reminders and booking.state == "active":
            _remind_of_early_end(round_, booking)


def _remind_holder(round_: EnforcementRound, booking: Booking) -> None:
    """Remind the holder that the booking starts or ends soon, unless it was only just made."""
    ahead = round_.settings.notices.ahead
    verb, at = ("starts", booking.start) if booking.state == "upcoming" else ("ends", booking.end)
    if not booking.created_at + 2 * ahead <= at <= round_.now + ahead:
        return
    if any(run.releases for run in round_.runs_in(booking)):
        return  # It was made for a run, which is extended or warned by itself.
    gpus, starts = [hold.gpu for hold in remaining(booking)], booking.state == "upcoming"
    use, keep = f"shell booking:{booking.id}", f"extend {booking.id} --by 1h"
    advice = f"To use it: hive reserve {use}" if starts else f"To keep it: hive reserve {keep}"
    notice = Notice(
        kind="reminder",
        key=f"{verb}:{booking.id}:{tick(at)}",
        user=booking.user,
        title=f"Your {named(booking)} {verb} at {when(at)}",
        text=f"It has {fold_gpus(gpus)}.\n\n{advice}",
        node_id=None if starts else gpus[0].node_id,
    )
    round_.notify(notice)


def _remind_of_early_end(round_: EnforcementRound, booking: Booking) -> None:
    """Remind the holder of the next GPUs that the booking loses before its end."""
    ahead, early = round_.settings.notices.ahead, ending_early(booking)
    at = min((hold.end for hold in early), default=None)
    if at is None or at > round_.now + ahead:
        return
    lost = [hold for hold in early if hold.end == at]
    notice = Notice(
        kind="reminder",
        key=f"loses:{booking.id}:{tick(at)}",
        user=booking.user,
        title=f"Your {named(booking)} loses {ends(lost)}",
        text=f"It keeps its other GPUs. {LEAVE_LOST_GPUS}",
        node_id=lost[0].gpu.node_id,
    )
    round_.notify(notice)


def _warn_ahead(round_: EnforcementRound, booking: Booking) -> None:
    """Warn the owners of processes on the GPUs of a booking that is about to start.

    Jobs are left out, since the queue ends them in time.
    """
    in_the_way = defaultdict(list)
    for occupancy in filter(
        None, (round_.occupancies.get(hold.gpu.id) for hold in remaining(booking))
    ):
        holder = occupancy.holder
        job_user = holder.user if holder and holder.booking in round_.job_booking_ids else None
        for occupant in occupancy.occupants:
            # A process of an unknown owner is most likely the present holder's.
            owner = holder.user if holder and occupant.owner == UNKNOWN_USER else occupant.owner
            if owner not in (booking.user, job_user):
                in_the_way[occupancy.gpu.node_id, owner].append(
                    describe_process(occupant, occupancy)
                )
    for (node_id, owner), processes in in_the_way.items():
        if round_.notify(_upcoming_booking_notice(round_, booking, node_id, owner, processes)):
            detail = f"before its start: {', '.join(processes)}, of {owner}"
            round_.record(
                "report" if owner == UNKNOWN_USER else "warn", f"booking:{booking.id}", detail
            )


def _upcoming_booking_notice(
    round_: EnforcementRound, booking: Booking, node_id: str, owner: str, processes: list[str]
) -> Notice:
    key, start = f"ahead:{booking.id}:{tick(booking.start)}:{node_id}:{owner}", when(booking.start)
    listed = "\n".join(processes)
    if owner == UNKNOWN_USER:
        title = f"Someone is using a GPU that {booking.user} has booked from {start}"
        text = f"{listed}\n\nhive cannot tell whose it is, and so cannot warn them."
        return Notice(kind="ahead", key=key, user=booking.user, admins=True, title=title, text=text)
    consequence = " What is left after that is ended." if round_.settings.protect.kill else ""
    return Notice(
        kind="ahead",
        key=key,
        user=owner,
        title=f"{booking.user} has booked a GPU that you are using, from {start}",
        text=f"{listed}\n\nPlease save your work and stop by then.{consequence}",
        node_id=node_id,
        warning=True,
    )
