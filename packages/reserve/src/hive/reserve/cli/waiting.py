"""Booking, and waiting for a booking to start."""

import time
from collections.abc import Callable

from hive.core import format_time
from hive.core.cli import note, progress, unwind_on_signals
from hive.reserve.cli import wording
from hive.reserve.cli.session import opened
from hive.reserve.client.wait import outlasting_an_outage, wait_for
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.requests import BookingRequest

POLL_S = 5.0


def obtain(
    request: BookingRequest, *, wait: bool, on_booked: Callable[[Booking], object] | None = None
) -> Booking:
    """`on_booked` gets each booking that is then waited for."""
    calendar, user = opened()
    if not wait:
        with progress("Reading the GPUs"):
            return calendar.book(user, request)

    def announce(booking: Booking | None) -> None:
        if not booking:
            note("Waiting for GPUs that are in use without a booking. Ctrl-C gives up.")
            return
        note(f"Waiting for booking {booking.id}: {wording.holding(booking)}. Ctrl-C cancels it.")
        if on_booked:
            on_booked(booking)

    unwind_on_signals()
    return wait_for(calendar, user, request, on_wait=announce)


def started(booking: Booking) -> Booking:
    """The booking once it is no longer upcoming, wherever it was moved meanwhile."""
    calendar, user = opened()
    if booking.state == "upcoming":
        note(f"Waiting until booking {booking.id} starts at {format_time(booking.start)}.")
    while booking.state == "upcoming":
        time.sleep(min(POLL_S, (booking.start - booking.as_of).total_seconds()))
        with outlasting_an_outage():
            booking = calendar.booking(user, booking.id)
    return booking
