"""The calendar of one command, and waiting on it for a booking."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from hive.core import InputError, format_time
from hive.core.cli import note, progress
from hive.reserve.cli.views import sentences
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.requests import BookingRequest

if TYPE_CHECKING:
    from hive.reserve.api.protocol import Calendar
    from hive.reserve.client.http.accounts import HttpAccounts
    from hive.reserve.client.http.calendar import HttpCalendar


@functools.cache
def opened() -> tuple[Calendar, str]:
    """The calendar, and the user who acts on it."""
    from hive.reserve.wiring import open_user_calendar

    return open_user_calendar()


def my_server() -> tuple[HttpCalendar, str]:
    """As `opened`, for what only a server has."""
    from hive.reserve.client.http.calendar import HttpCalendar
    from hive.reserve.wiring import server_in_use

    if not server_in_use():
        raise InputError(
            "This needs a team's server, and you use none.", remedy="Run `hive reserve login URL`."
        )
    calendar, user = opened()
    assert isinstance(calendar, HttpCalendar)
    return calendar, user


def my_account() -> HttpAccounts:
    return my_server()[0].accounts


def name_calendar() -> None:
    note(sentences.calendar_name(opened()[0].name()))


def say_no_gpus() -> None:
    from hive.reserve.service.descriptions import HOW_A_SERVER_GETS_GPUS, HOW_TO_GET_GPUS
    from hive.reserve.wiring import server_in_use

    note(f"No GPU was found. {HOW_A_SERVER_GETS_GPUS if server_in_use() else HOW_TO_GET_GPUS}")


POLL_S = 5.0


def obtain(
    request: BookingRequest, *, wait: bool, on_booked: Callable[[Booking], object] | None = None
) -> Booking:
    """`on_booked` gets each booking that is then waited for."""
    from hive.core.cli import unwind_on_signals
    from hive.reserve.client.wait import wait_for

    calendar, user = opened()
    if not wait:
        with progress("Reading the GPUs"):
            return calendar.bookings.create(user, request)

    def announce(booking: Booking | None) -> None:
        if not booking:
            note("Waiting for GPUs that are in use without a booking. Ctrl-C gives up.")
            return
        note(f"Waiting for booking {booking.id}: {sentences.holding(booking)}. Ctrl-C cancels it.")
        if on_booked:
            on_booked(booking)

    unwind_on_signals()
    return wait_for(calendar, user, request, on_wait=announce)


def started(booking: Booking) -> Booking:
    """The booking once it is no longer upcoming, wherever it was moved meanwhile."""
    from hive.reserve.client.wait import retry_after_outage

    calendar, user = opened()
    if booking.state == "upcoming":
        note(f"Waiting until booking {booking.id} starts at {format_time(booking.start)}.")
    while booking.state == "upcoming":
        time.sleep(min(POLL_S, (booking.start - booking.as_of).total_seconds()))
        with retry_after_outage():
            booking = calendar.bookings.get(user, booking.id)
    return booking


def say_if_unwatched() -> None:
    from hive.reserve.service.watcher.service import START_ONE

    calendar, user = opened()
    if not calendar.watcher.get(user):
        note(f"No watcher is running, so nothing is being recorded. {START_ONE}")
