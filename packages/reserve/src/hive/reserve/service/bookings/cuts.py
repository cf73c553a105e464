"""Removes from bookings any time that maintenance or a change of grants has blocked."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hive.reserve.domain.blackouts import BlackoutLookup, Cut, Split, all_or_nothing, split
from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.jobs import Job
from hive.reserve.domain.spans import NEVER
from hive.reserve.service import descriptions
from hive.reserve.service.bookings import impact
from hive.reserve.store.database import Transaction

Plan = list[tuple[Booking, Split]]


def plan(
    tx: Transaction,
    bookings: Sequence[Booking],
    blocked_times_for: Callable[[Booking], BlackoutLookup],
) -> Plan:
    """Work out what each booking keeps, without changing anything."""
    jobs = {job.booking: job for job in tx.jobs.in_state("queued", "running")} if bookings else {}
    return [
        (booking, _split(tx, booking, blocked_times_for(booking), jobs.get(booking.id)))
        for booking in bookings
    ]


def preview(planned: Plan) -> tuple[Cut, ...]:
    """Return the cuts that a plan would make."""
    return tuple(Cut(booking=booking.id, lost=parts.lost) for booking, parts in planned)


def apply(
    tx: Transaction, user: str, planned: Plan, *, why: str
) -> tuple[tuple[Booking, ...], tuple[Cut, ...]]:
    """Make the cuts and notify the holders. Return the updated bookings and their cuts."""
    bookings, cuts = [], []
    for old, parts in planned:
        new = tx.bookings.save(parts.kept)
        action = "cancel" if new.state == "cancelled" else "cut"
        detail = (
            descriptions.booking(old)
            if new.cancelled_at
            else descriptions.holds(parts.lost, descriptions.utc)
        )
        tx.audit.add(user, action, f"booking:{old.id}", descriptions.with_reason(detail, why))
        later = [_book_remainder(tx, user, old, holds) for holds in parts.later]
        impact.notify_holder(tx, user, old, new, why=why, later=later)
        bookings.append(new)
        cuts.append(
            Cut(
                booking=old.id, lost=parts.lost, continued_as=tuple(booking.id for booking in later)
            )
        )
    return tuple(bookings), tuple(cuts)


def _split(tx: Transaction, booking: Booking, closed: BlackoutLookup, job: Job | None) -> Split:
    """Split a booking. One made for a single job or run does not resume after a gap."""
    if job and job.state == "queued":  # The job stays queued, and gets another turn.
        return split(booking, lambda _: [(0, NEVER)])
    if job:
        return split(booking, all_or_nothing(booking, closed), resumes=False)
    is_for_a_run = any(run.releases and not run.ended for run in tx.runs.of(booking.id))
    return split(booking, closed, resumes=not (is_for_a_run or booking.lease_end))


def _book_remainder(tx: Transaction, user: str, old: Booking, holds: tuple[Hold, ...]) -> Booking:
    booking = tx.bookings.add(replace(old, holds=holds, version=1, changed_at=None))
    detail = descriptions.with_reason(
        descriptions.booking(booking), f"the rest of booking:{old.id}"
    )
    tx.audit.add(user, "book", f"booking:{booking.id}", detail)
    return booking
