"""`hive reserve attach`: following a booking's run that was detached, or has lost its client."""

from collections.abc import Sequence

from hive.core import InputError, Inventory, load_inventory, select
from hive.core.cli import attach_to_run, note, progress
from hive.reserve.cli.attendant import BookingGuard
from hive.reserve.cli.running import own_booking
from hive.reserve.cli.session import opened
from hive.reserve.cli.visit import visiting
from hive.reserve.domain.runs import BookedRun
from hive.reserve.wiring import refresh_inventory


def attach(
    booking_id: int,
    *,
    tail: int | None,
    forwards: Sequence[tuple[int, str, int | str]],
    as_json: bool,
) -> int:
    """Follow the booking's newest run to its end, and return its exit status."""
    booking, run = own_booking(booking_id), _newest_run(booking_id)
    refresh_inventory()
    with progress("Looking for the run"):
        nodes = filter(None, map(load_inventory().by_id, run.node_ids))
        targets = select(f"run:{run.id}", inventory=Inventory(nodes))
    if run.ended:
        return attach_to_run(run.id, tail=tail, as_json=as_json).exit_code
    attendant = BookingGuard(opened()[0], booking, run)
    try:
        with visiting(targets) as visit, attendant.attending() as attend:
            forward_to = visit.forward(forwards)
            result = attach_to_run(
                run.id,
                tail=tail,
                as_json=as_json,
                on_start=lambda found: (forward_to(found), attend(found)),
            )
    except KeyboardInterrupt:
        note(f"The program goes on. `hive reserve release booking:{booking_id}` ends it.")
        attendant.warn_if_unwatched()
        raise
    attendant.conclude(result)
    return result.exit_code


def _newest_run(booking_id: int) -> BookedRun:
    """Return the newest that is going on, or else the last. A shell has no output to follow."""
    calendar, user = opened()
    runs = [run for run in calendar.runs.of(user, booking_id) if not run.only_in_use]
    if not runs:
        raise InputError(
            f"No program was started in booking {booking_id}.",
            remedy="`hive reserve logs -f` follows a job.",
        )
    *others, newest = [run for run in runs if not run.ended] or runs[-1:]
    if others:
        names = ", ".join(other.id for other in others)
        note(f"Following run:{newest.id}. `hive cluster attach` follows the others: {names}.")
    return newest
