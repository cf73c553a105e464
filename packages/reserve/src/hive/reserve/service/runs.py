"""Recording the runs of a booking. Every call takes the acting user."""

from hive.core import RefusedError
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.runs import MAX_OPEN_RUNS, BookedRun
from hive.reserve.service import changing
from hive.reserve.service.permissions import own_booking
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction


class Runs:
    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def of(self, user: str, booking_id: int) -> list[BookedRun]:
        """Return the booking's open runs and its latest ended ones, oldest first."""
        with self._uow.reading() as tx:
            return tx.runs.of(own_booking(tx, user, booking_id).id)

    def save(self, user: str, booking_id: int, run: BookedRun) -> BookedRun:
        """Record a run before it starts, or what has become of it since. See `save`."""
        with self._uow.changing() as tx:
            return save(tx, user, own_booking(tx, user, booking_id), run)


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
        changing.release_after_run(tx, actor, booking, run.id)
    return run
