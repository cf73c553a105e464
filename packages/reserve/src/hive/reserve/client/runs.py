"""Updates a booking's runs from the holder's own machine, with the holder's own SSH access."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from hive.core import (
    Connections,
    HiveError,
    NamedRun,
    RankState,
    block,
    format_time,
    load_inventory,
)
from hive.reserve.api.protocol import Calendar
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.runs import BookedRun, end_on, was_cut_short
from hive.reserve.execution.ranks import have_ended, named_run

T = TypeVar("T")

log = logging.getLogger("hive")


def watcher_problem(calendar: Calendar, user: str, node_ids: Iterable[str]) -> str | None:
    """Return why no watcher can look after the user's run on these nodes, or None if one can."""
    if not calendar.watcher.get(user):
        return "No watcher is running."
    permits = calendar.watcher.permits(user, sorted(node_ids))
    return next((permit.problem for permit in permits if not permit.run), None)


def sync_runs_with_booking(calendar: Calendar, user: str, booking: Booking) -> Booking:
    """Apply a booking's changed end to its runs, and return the booking.

    That is left to the watcher if one can reach the runs. A failure is logged as a warning.
    """
    if booking.user != user or booking.state == "upcoming":
        return booking
    try:
        runs = [run for run in calendar.runs.list(user, booking.id) if not run.ended]
        runs = [run for run in runs if end_on(booking, run.node_ids) != run.timer_end]
        if runs and watcher_problem(
            calendar, user, {node_id for run in runs for node_id in run.node_ids}
        ):
            for run in runs:
                _sync_run(calendar, booking, run)
    except HiveError as error:
        log.warning("The runs in booking %d may keep its old end. %s", booking.id, error.one_line)
    return booking


def _sync_run(calendar: Calendar, booking: Booking, run: BookedRun) -> None:
    try:
        changed = block(_with_ranks(run, partial(_apply_booking_end, booking, run)))
        calendar.runs.save(booking.user, booking.id, changed)
    except HiveError as error:
        old_end = format_time(run.timer_end)
        log.warning("run:%s may still end at %s. %s", run.id, old_end, error.one_line)


async def _apply_booking_end(booking: Booking, run: BookedRun, ranks: NamedRun) -> BookedRun:
    end = end_on(booking, run.node_ids)
    if was_cut_short(run, booking):
        await ranks.stop(grace=run.grace)
        return replace(run, ended=True)
    await ranks.set_expiry(end - booking.as_of)
    return replace(run, timer_end=end)


def release_if_ended(calendar: Calendar, user: str, booking_id: int) -> bool:
    """Release a booking that was made for a run, unless that run may still be running.

    Return whether the booking is over afterwards.
    """
    if calendar.bookings.get(user, booking_id).state in ("ended", "cancelled"):
        return True
    run = next((run for run in calendar.runs.list(user, booking_id) if run.releases), None)
    if not run:  # A run is recorded before it starts.
        calendar.bookings.release(user, booking_id)
    elif has_ended(run):
        calendar.runs.save(user, booking_id, replace(run, ended=True))
    else:
        return False
    return True


def states_of(run: BookedRun) -> list[RankState]:
    """Ask the run's nodes for the state of each rank."""
    return block(_with_ranks(run, NamedRun.states))


def has_ended(run: BookedRun) -> bool:
    """Ask the nodes whether the run is over. The caller must not start any more of its ranks."""

    async def ask(ranks: NamedRun) -> bool:
        states = await ranks.states()
        if any(state.phase in ("running", "unreachable") for state in states):
            return False
        if not have_ended(states):
            await ranks.stop(grace=run.grace)  # A start that is still on its way must not run.
        return True

    return block(_with_ranks(run, ask))


async def _with_ranks(run: BookedRun, work: Callable[[NamedRun], Awaitable[T]]) -> T:
    async with Connections() as connections:
        return await work(named_run(run, connections, load_inventory()))
