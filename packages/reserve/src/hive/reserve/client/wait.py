"""Waits for GPUs by polling from the client, so that no call to a calendar has to block."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from hive.core import HiveError, InputError, RefusedError
from hive.reserve.api.protocol import Calendar
from hive.reserve.domain.bookings import Booking, has_same_holds
from hive.reserve.domain.requests import BookingRequest, NoRoomError

POLL_INTERVAL_S = 10.0

OnWait = Callable[[Booking | None], object]


def wait_for(
    calendar: Calendar,
    user: str,
    request: BookingRequest,
    *,
    on_wait: OnWait = lambda _: None,
    sleep: Callable[[float], object] = time.sleep,
) -> Booking:
    """Book the earliest window, wait until the booking is active, and return it.

    Holding the window keeps others from overtaking the request. `on_wait` is called with the
    upcoming booking, or with None while no window can be predicted.
    """
    booking = placed = _book_earliest(calendar, user, request, on_wait, sleep)
    try:
        if booking.state == "upcoming":
            on_wait(booking)
        while booking.state == "upcoming":
            sleep(min(POLL_INTERVAL_S, (booking.start - booking.as_of).total_seconds()))
            with retry_after_outage():
                booking = calendar.bookings.get(user, booking.id)
                if booking.state == "upcoming" and has_same_holds(booking, placed):
                    booking = _try_to_start_now(calendar, user, booking, request)
    except BaseException:
        with suppress(HiveError):  # What stopped the wait matters more.
            calendar.bookings.cancel(user, booking.id)
        raise
    if booking.state != "active":
        how = "was cancelled" if booking.state == "cancelled" else "ended"
        raise RefusedError(f"Booking {booking.id} {how} during the wait.")
    return booking


def _book_earliest(
    calendar: Calendar,
    user: str,
    request: BookingRequest,
    on_wait: OnWait,
    sleep: Callable[[float], object],
) -> Booking:
    request = replace(request, earliest=True)
    with suppress(NoRoomError):
        return calendar.bookings.create(user, request)
    on_wait(None)
    while True:
        sleep(POLL_INTERVAL_S)
        if request.start and request.start <= datetime.now(UTC):
            request = replace(request, start=None)
        with suppress(NoRoomError), retry_after_outage():
            return calendar.bookings.create(user, request)


def _try_to_start_now(
    calendar: Calendar, user: str, booking: Booking, request: BookingRequest
) -> Booking:
    """Start the booking at once if GPUs were released early, and return it as it then is.

    Its title and description are kept, since they may have been edited during the wait.
    """
    if request.start and request.start > booking.as_of:
        return booking
    immediate = replace(request, start=None, earliest=False, title=None, description=None)
    try:
        return calendar.bookings.rebook(user, booking.id, immediate, placed=booking)
    except (RefusedError, InputError):  # There is no room yet, or it has just started or changed.
        return calendar.bookings.get(user, booking.id)


@contextmanager
def retry_after_outage(outage: type[HiveError] = HiveError) -> Iterator[None]:
    """Log and suppress an outage, so that the caller's loop retries. A refusal is still raised."""
    try:
        yield
    except (RefusedError, InputError):
        raise
    except outage as error:
        logging.getLogger("hive").warning("%s Still waiting.", error.message)
