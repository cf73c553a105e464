"""What the commands that only use the calendar do."""

from hive.core.cli import note, print_json, print_line, progress
from hive.reserve.cli import documents, views
from hive.reserve.service.values import Request
from hive.reserve.wiring import current_user, open_calendar


def overview(*, as_json: bool) -> None:
    calendar = open_calendar()
    with progress("Reading the GPUs"):
        found = calendar.overview(current_user())
    if as_json:
        print_json(documents.overview(found, calendar.name()))
    else:
        views.print_overview(found, calendar.name())


def book(request: Request, *, as_json: bool) -> None:
    calendar = open_calendar()
    with progress("Reading the GPUs"):
        booking = calendar.book(current_user(), request)
    if as_json:
        print_json(documents.booking(booking))
        return
    print_line(views.confirmation(booking))
    note(views.calendar_line(calendar.name()))
    note(
        f"Use it with `--on booking:{booking.id}`. "
        f"Give it back with `hive reserve cancel {booking.id}`."
    )


def list_bookings(*, everything: bool, as_json: bool) -> None:
    calendar = open_calendar()
    bookings = calendar.bookings(current_user(), everyone=everything, past=everything)
    if as_json:
        print_json([documents.booking(booking) for booking in bookings])
        return
    if bookings:
        views.print_bookings(bookings)
    else:
        note(views.NO_BOOKINGS)
    note(views.calendar_line(calendar.name()))


def cancel(booking_id: int, *, as_json: bool) -> None:
    booking = open_calendar().cancel(current_user(), booking_id)
    if as_json:
        print_json(documents.booking(booking))
    else:
        print_line(f"Cancelled booking {booking.id}: {views.gpus_of(booking)}.")
