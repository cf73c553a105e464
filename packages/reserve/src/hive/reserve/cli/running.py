"""`hive reserve run`: a program and a booking, of which neither outlives the other."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from hive.core import HiveError, Program, Run, block, load_inventory
from hive.core.cli import note, progress, run_attached, warn
from hive.reserve.cli import views
from hive.reserve.cli.keeper import keeping
from hive.reserve.domain.bookings import Booking, needs_renewal
from hive.reserve.service.calendar import Calendar
from hive.reserve.service.values import MIN_DURATION, Request
from hive.reserve.targets import targets_of
from hive.reserve.wiring import current_user, open_calendar

WATCH_INTERVAL_S = 1.0


def run_booked(request: Request, program: Program, *, as_json: bool) -> int:
    """Returns the program's exit status."""
    calendar, inventory = open_calendar(), load_inventory()
    here = inventory.get("local")
    request = replace(request, prefer_node=here.id if here else None, leased=True)
    _unwind_on_signals()
    with _booked(calendar, request) as booking, _watching(calendar, booking) as watch:
        note(views.confirmation(booking))
        result = run_attached(
            targets_of(booking, inventory),
            program,
            timeout=max(booking.end - datetime.now(UTC), MIN_DURATION),
            as_json=as_json,
            on_start=watch,
        )
    return result.exit_code


def _unwind_on_signals() -> None:
    """By default these end Python without any clean-up. Under nohup, SIGHUP stays ignored."""

    def unwind(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, unwind)


@contextmanager
def _booked(calendar: Calendar, request: Request) -> Iterator[Booking]:
    with progress("Reading the GPUs"):
        booking = calendar.book(current_user(), request)
    try:
        with keeping(calendar.name().location, booking.user, booking.id):
            yield booking
    finally:
        try:
            calendar.release(booking.user, booking.id)
        except HiveError as error:  # The program's status matters more.
            warn(f"{error.message} Booking {booking.id} will lapse within minutes.")


@contextmanager
def _watching(calendar: Calendar, booking: Booking) -> Iterator[Callable[[Run], None]]:
    """Gives a function that takes the run, which is then stopped if the booking is cut short."""
    finished = threading.Event()

    def watch(run: Run) -> None:
        latest = booking
        # The node itself ends the program at the planned end.
        while latest.end >= booking.end and not finished.wait(WATCH_INTERVAL_S):
            latest = _reread(calendar, latest)
        if not finished.is_set():
            how = "was cancelled" if latest.state == "cancelled" else "ended early"
            note(f"Booking {booking.id} {how}, so its program is being ended.")
            with suppress(HiveError):  # The run's result says what became of its node.
                block(run.stop())

    try:
        yield lambda run: threading.Thread(target=watch, args=[run], daemon=True).start()
    finally:
        finished.set()


def _reread(calendar: Calendar, booking: Booking) -> Booking:
    """Seldom writes: a command that is suspended in mid-write would lock everyone out."""
    read = calendar.renew if needs_renewal(booking, datetime.now(UTC)) else calendar.booking
    try:
        return read(booking.user, booking.id)
    except HiveError:  # A calendar that is out of reach for now is no reason to end anyone's work.
        return booking
