"""Waiting for GPUs. This runs on the caller's side, so no call to a calendar ever blocks."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from hive.core import HiveError, InputError, RefusedError
from hive.reserve.api.protocol import Calendar
from hive.reserve.domain.bookings import Booking, holds_the_same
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
    """An active booking. Meanwhile the earliest window is held, so that nobody overtakes it.

    `on_wait` is told the booking that it waits for, or None while no window can be foreseen.
    """
    booking = placed = _first_window(calendar, user, request, on_wait, sleep)
    try:
        if booking.state == "upcoming":
            on_wait(booking)
        while booking.state == "upcoming":
            sleep(min(POLL_INTERVAL_S, (booking.start - booking.as_of).total_seconds()))
            with retry_after_outage():
                booking = calendar.bookings.get(user, booking.id)
                if booking.state == "upcoming" and holds_the_same(booking, placed):
                    booking = _sooner(calendar, user, booking, request)
    except BaseException:
        with suppress(HiveError):  # What stopped the wait matters more.
            calendar.bookings.cancel(user, booking.id)
        raise
    if booking.state != "active":
        how = "was cancelled" if booking.state == "cancelled" else "ended"
        raise RefusedError(f"Booking {booking.id} {how} during the wait.")
    return booking


def _first_window(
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


def _sooner(calendar: Calendar, user: str, booking: Booking, request: BookingRequest) -> Booking:
    """Take GPUs that were given back early. Its texts stay, since they may have been changed."""
    if request.start and request.start > booking.as_of:
        return booking
    now = replace(request, start=None, earliest=False, title=None, description=None)
    try:
        return calendar.bookings.rebook(user, booking.id, now, placed=booking)
    except (RefusedError, InputError):  # There is no room yet, or it has just started or changed.
        return calendar.bookings.get(user, booking.id)


@contextmanager
def retry_after_outage(outage: type[HiveError] = HiveError) -> Iterator[None]:
    """A calendar that is out of reach for now is worth waiting for. One that says no is not."""
    try:
        yield
    except (RefusedError, InputError):
        raise
    except outage as error:
        logging.getLogger("hive").warning("%s Still waiting.", error.message)
