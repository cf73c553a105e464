"""Exports of bookings as iCalendar and CSV."""

import csv
import hashlib
import io
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import icalendar

from hive.core import escape_csv_cell
from hive.reserve.domain.bookings import Booking, Hold, remaining
from hive.reserve.domain.nodes import fold_gpus
from hive.reserve.domain.requests import CalendarName
from hive.reserve.service import descriptions

CSV_COLUMNS = (
    *("id", "user", "state", "start", "end", "gpus", "gpu_hours", "devices", "simulated"),
    *("title", "description"),
)

_CONTROLS = re.compile("[\0-\b\v-\x1f\x7f-\x9f]")


def as_csv(bookings: Iterable[Booking]) -> str:
    """Return the bookings as CSV text, with a header row of `CSV_COLUMNS`."""
    return _csv(CSV_COLUMNS, map(_row, bookings))


def _csv(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    # All quoted, so that a spreadsheet that splits at semicolons or tabs finds no cell in a title.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows(rows)
    return text.getvalue()


def as_icalendar(bookings: Iterable[Booking], name: CalendarName) -> str:
    """Return the bookings as an iCalendar file, with one event for each."""
    calendar = icalendar.Calendar(version="2.0", prodid="-//hive//reserve//EN")
    calendar.add("x-wr-calname", "GPU bookings")
    origin = hashlib.sha256(name.location.encode(errors="replace")).hexdigest()[:16]
    for booking in bookings:
        calendar.add_component(_event(booking, origin))
    return str(calendar.to_ical().decode())


def _row(booking: Booking) -> list[object]:
    """Return a booking's CSV row.

    It lists the GPUs that the booking still has, or all that it had once it is over. The hours
    count every GPU either way.
    """
    holds = remaining(booking) or _holds(booking)
    used = sum((h.end - h.start for h in booking.holds if not h.cancelled), timedelta())
    return [
        booking.id,
        _cell(booking.user),
        booking.state,
        *(t.astimezone().isoformat(timespec="seconds") for t in (booking.start, booking.end)),
        len(holds),
        round(used / timedelta(hours=1), 3),
        _cell(fold_gpus(hold.gpu for hold in holds)),
        "yes" if any(hold.gpu.simulated for hold in holds) else "no",
        _cell(booking.title),
        _cell(booking.description),
    ]


def _event(booking: Booking, origin: str) -> icalendar.Event:
    """Return a booking's event, which updates the earlier one when it is imported again.

    The UID stays the same and the SEQUENCE rises. Nothing depends on the time of the export,
    because a calendar program may skip an event whose SEQUENCE and DTSTAMP it has already seen.
    """
    revised, end, holds = booking.changed_at or booking.created_at, booking.end, _holds(booking)
    gpus = [hold.gpu for hold in holds if hold.end == end]
    ending_early = [hold for hold in holds if revised < hold.end < end]
    location = fold_gpus(gpus) + (" (simulated)" if any(gpu.simulated for gpu in gpus) else "")
    lines = [f"Booking {booking.id} of {booking.user}", booking.description]
    if ending_early:
        lines.append(f"For a shorter time: {descriptions.holds(ending_early, descriptions.utc)}")
    start = _to_second(booking.start)
    event = icalendar.Event()
    for key, value in {
        "uid": f"booking-{booking.id}-{origin}@hive",
        "dtstamp": _to_second(revised),
        "sequence": booking.version - 1,
        "dtstart": start,
        "dtend": max(_to_second(end), start + timedelta(seconds=1)),
        "summary": _text(f"{booking.user}: {booking.title or location}"),
        "location": _text(location),
        "description": _text("\n".join(filter(None, lines))),
        "status": "CANCELLED" if booking.state == "cancelled" else "CONFIRMED",
        "transp": "TRANSPARENT",  # A busy GPU does not make its holder busy.
    }.items():
        event.add(key, value)
    return event


def _holds(booking: Booking) -> list[Hold]:
    return [hold for hold in booking.holds if not hold.cancelled] or list(booking.holds)


def _to_second(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(microsecond=0)


def _text(text: str) -> str:
    """Replace the control characters that iCalendar forbids, or that a terminal would act on."""
    return _CONTROLS.sub("\ufffd", re.sub("\r\n?", "\n", text))


def _cell(text: str | None) -> str:
    return escape_csv_cell(text or "")
