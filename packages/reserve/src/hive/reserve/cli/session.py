"""Opens the calendar once for each command, and waits on it for bookings."""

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
    """Return the calendar and the user who acts on it, opening it on the first call."""
    from hive.reserve.wiring import open_user_calendar

    return open_user_calendar()


def current_server() -> tuple[HttpCalendar, str]:
    """Return the server's calendar and the user, or raise `InputError` if no server is in use."""
    from hive.reserve.client.http.calendar import HttpCalendar
    from hive.reserve.wiring import server_in_use

    if not server_in_use():
        raise InputError(
            "This command needs a team's server, and you are not logged in to one.",
            remedy="Run `hive reserve login URL`.",
        )
    calendar, user = opened()
    assert isinstance(calendar, HttpCalendar)
    return calendar, user


def account_client() -> HttpAccounts:
    """Return the accounts client of the server that is in use."""
    return current_server()[0].accounts


def note_calendar_name() -> None:
    """Tell the user which calendar the command has used."""
    note(sentences.calendar_name(opened()[0].name()))


def note_no_gpus() -> None:
    """Tell the user that no GPU was found, and how to add some."""
    from hive.reserve.service.descriptions import HOW_A_SERVER_GETS_GPUS, HOW_TO_GET_GPUS
    from hive.reserve.wiring import server_in_use

    note(f"No GPU was found. {HOW_A_SERVER_GETS_GPUS if server_in_use() else HOW_TO_GET_GPUS}")


POLL_S = 5.0


def create_booking(
    request: BookingRequest, *, wait: bool, on_booked: Callable[[Booking], object] | None = None
) -> Booking:
    """Create a booking, and with `wait` block until its GPUs are available.

    `on_booked` is called with each booking before the wait for it begins.
    """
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


def wait_until_started(booking: Booking) -> Booking:
    """Wait until the booking is no longer upcoming, even if it is moved, and return it."""
    from hive.reserve.client.wait import retry_after_outage

    calendar, user = opened()
    if booking.state == "upcoming":
        note(f"Waiting until booking {booking.id} starts at {format_time(booking.start)}.")
    while booking.state == "upcoming":
        time.sleep(min(POLL_S, (booking.start - booking.as_of).total_seconds()))
        with retry_after_outage():
            booking = calendar.bookings.get(user, booking.id)
    return booking


def note_if_unwatched() -> None:
    """Tell the user that nothing is being recorded if no watcher is running."""
    from hive.reserve.service.watcher.service import HOW_TO_START_WATCHER

    calendar, user = opened()
    if not calendar.watcher.get(user):
        note(f"No watcher is running, so nothing is being recorded. {HOW_TO_START_WATCHER}")
