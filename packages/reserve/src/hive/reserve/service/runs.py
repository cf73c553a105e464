"""The use cases for the runs in a booking, for their users and for the watcher."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from hive.core import RefusedError
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.notices import Notice
from hive.reserve.domain.requests import BookingChange
from hive.reserve.domain.runs import (
    MAX_OPEN_RUNS,
    BookedRun,
    end_on,
    extend_as_far_as_fits,
    is_near_its_end,
    why_it_ends_early,
)
from hive.reserve.domain.spans import tick
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service.bookings import changes
from hive.reserve.service.descriptions import named, when
from hive.reserve.service.permissions import any_booking, own_booking
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction


class RunService:
    """Records the programs that run in a booking, for the watcher to look after."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def save(self, user: str, booking_id: int, run: BookedRun) -> BookedRun:
        """Record a run before it starts, or update its state afterwards."""
        with self._uow.write() as tx:
            return save(tx, user, own_booking(tx, user, booking_id), run)

    def list(self, user: str, booking_id: int) -> list[BookedRun]:
        """Return the booking's open runs and its latest ended ones, oldest first."""
        with self._uow.read() as tx:
            return tx.runs.of(own_booking(tx, user, booking_id).id)


def save(tx: Transaction, actor: str, booking: Booking, run: BookedRun) -> BookedRun:
    """Store the run, and release the booking if it was made for a run that has now ended.

    A run that has ended stays as it is, so the call can be repeated.
    """
    if (stored := tx.runs.get(booking.id, run.id)) and stored.ended:
        return stored
    if not stored and tx.runs.count_open(booking.id) >= MAX_OPEN_RUNS:
        raise RefusedError(f"Booking {booking.id} already has {MAX_OPEN_RUNS:,} runs.")
    tx.runs.save(booking.id, run)
    if run.ended and run.releases:
        changes.release_after_run(tx, actor, booking, run.id)
    return run


def open_run_ids(tx: Transaction) -> list[tuple[int, str]]:
    """Return the booking's id and the run's id of every run that has not ended."""
    return tx.runs.open()


def open_run(tx: Transaction, booking_id: int, run_id: str) -> tuple[Booking, BookedRun] | None:
    """Return a run with its booking, or None once the run has ended."""
    run = tx.runs.get(booking_id, run_id)
    return (any_booking(tx, booking_id), run) if run and not run.ended else None


def update_open_run(tx: Transaction, booking_id: int, run_id: str, /, **fields: Any) -> None:
    """Change these fields of a run as the watcher, unless the run has ended."""
    if opened := open_run(tx, booking_id, run_id):
        booking, run = opened
        save(tx, WATCHER, booking, replace(run, **fields))


def extend_for_run(
    tx: Transaction,
    booking_id: int,
    run: BookedRun,
    *,
    share: float,
    is_in_use: Callable[[Booking], bool],
    expiries: Mapping[str, datetime],
) -> Booking:
    """Extend a run's booking, unless its client or its holder has just done so, and return it.

    The run counts as near its end once only `share` of its warning time is left. If the booking
    cannot be extended, its holder gets a notice.
    """
    booking = any_booking(tx, booking_id)
    if not (run.extension and is_near_its_end(run, booking, share=share)):
        return booking
    if run.only_in_use and not is_in_use(booking):
        return booking
    extend = partial(_extend_by, tx, booking, expiries)
    refusal = why_it_ends_early(run, booking) or extend_as_far_as_fits(extend, run.extension)
    extended = any_booking(tx, booking.id)
    if refusal and extended.end == booking.end:
        tx.notices.send(_cannot_extend(extended, run, refusal))
    return extended


def _extend_by(
    tx: Transaction, booking: Booking, expiries: Mapping[str, datetime], step: timedelta
) -> None:
    change = BookingChange(extend_by=step)
    changes.change(tx, booking.user, booking.id, change, expiries=expiries, gpu_snapshot=None)


def _cannot_extend(booking: Booking, run: BookedRun, refusal: str) -> Notice:
    end = end_on(booking, run.node_ids)
    what = "cannot be extended, and ends" if end == booking.end else "loses a node"
    return Notice(
        kind="reminder",
        key=f"unextended:{booking.id}:{tick(end)}",
        user=booking.user,
        title=f"Your {named(booking)} {what} at {when(end)}",
        text=f"run:{run.id} then gets SIGTERM, and later SIGKILL.\n\n{refusal}",
    )
