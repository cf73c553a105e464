"""Waiting for GPUs. This runs on the caller's side, so no call to a calendar ever blocks."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from hive.core import HiveError, InputError, RefusedError
from hive.reserve.domain.bookings import Booking
from hive.reserve.service.calendar import Calendar
from hive.reserve.service.values import NoRoomError, Request

POLL_INTERVAL_S = 10.0

OnWait = Callable[[Booking | None], object]


def wait_for(
    calendar: Calendar,
    user: str,
    request: Request,
    *,
    on_wait: OnWait = lambda _: None,
    sleep: Callable[[float], object] = time.sleep,
) -> Booking:
    """An active booking. Meanwhile the earliest window is held, so that nobody overtakes it.

    `on_wait` is told the booking that it waits for, or None while no window can be foreseen.
    """
    booking = _first_window(calendar, user, request, on_wait, sleep)
    try:
        if booking.state == "upcoming":
            on_wait(booking)
        while booking.state == "upcoming":
            sleep(min(POLL_INTERVAL_S, (booking.start - booking.as_of).total_seconds()))
            booking = _sooner(calendar, user, calendar.renew(user, booking.id), request)
    except BaseException:
        with suppress(HiveError):  # What stopped the wait matters more.
            calendar.cancel(user, booking.id)
        raise
    if booking.state != "active":
        how = "was cancelled" if booking.state == "cancelled" else "ended"
        raise RefusedError(f"Booking {booking.id} {how} during the wait.")
    return booking


def _first_window(
    calendar: Calendar,
    user: str,
    request: Request,
    on_wait: OnWait,
    sleep: Callable[[float], object],
) -> Booking:
    """A request with an end has no length to look for a window of, so it only tries again."""
    request, told = replace(request, earliest=request.end is None), False
    while True:
        try:
            return calendar.book(user, request)
        except NoRoomError:
            if request.start and request.end:
                raise
        if not told:
            on_wait(None)
            told = True
        sleep(POLL_INTERVAL_S)
        if request.start and request.start <= datetime.now(UTC):
            request = replace(request, start=None)


def _sooner(calendar: Calendar, user: str, booking: Booking, request: Request) -> Booking:
    """Take GPUs that were given back early."""
    if booking.state != "upcoming" or (request.start and request.start > booking.as_of):
        return booking
    try:
        return calendar.rebook(user, booking.id, replace(request, start=None, earliest=False))
    except (RefusedError, InputError):  # There is no room yet, or it has started just now.
        return calendar.booking(user, booking.id)
