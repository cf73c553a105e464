"""Reading the calendar."""

import enum
import sys
from pathlib import Path
from typing import Annotated

from hive.core import InputError, atomic_write, format_time, plural
from hive.core.cli import Except, Json, On, new_app, note, print_json, print_line, print_table
from hive.reserve.cli import documents, wording
from hive.reserve.cli.options import (
    At,
    BookingOrJob,
    Unfolded,
    argument,
    duration_from,
    end_from,
    option,
    time_from,
)
from hive.reserve.cli.session import name_calendar, opened
from hive.reserve.client.references import booking_id_of, named_job
from hive.reserve.clock import read_past_time
from hive.reserve.domain.bookings import Booking, Hold

app = new_app()

Everything = Annotated[bool, option("--all -a", None, "Everyone's, ended and cancelled too.")]
Holder = Annotated[str | None, option("--user", "NAME", "This user's.")]
Since = Annotated[str | None, option("--since", "TIME", "From then on: 7d, mon or 2030-05-01.")]
Before = Annotated[str | None, option("--until", "TIME", "Those that start before then.")]


class Format(enum.StrEnum):
    ICS = "ics"
    CSV = "csv"


@app.command("list")
def list_bookings(
    everything: Everything = False,
    holder: Holder = None,
    since: Since = None,
    until: Before = None,
    as_json: Json = False,
) -> None:
    """List your active and upcoming bookings.

    Example: hive reserve list --all --since 7d
    """
    bookings = _matching(everything, holder, since, until)
    if as_json:
        print_json([documents.booking(booking) for booking in bookings])
        return
    if bookings:
        from hive.reserve.cli.drawing.listing import print_bookings

        print_bookings(bookings)
    else:
        note("No booking matches." if holder or since or until else wording.NO_BOOKINGS)
    name_calendar()


@app.command()
def show(booking: BookingOrJob, as_json: Json = False) -> None:
    """Show one booking, GPU by GPU, or a job and its booking.

    Example: hive reserve show 12
    """
    calendar, user = opened()
    job = named_job(calendar, user, booking)
    booking_id = (
        (job.definition.inside or job.booking) if job else booking_id_of(calendar, user, booking)
    )
    one = None if booking_id is None else calendar.booking(user, booking_id)
    if as_json:
        print_json(one and documents.booking(one))
        return
    if job:
        from hive.reserve.cli.job_views import print_jobs

        print_jobs([job])
        print_line("" if one else "\nIt has no booking.")
    if not one:
        return
    heading = [f"Booking {one.id} of {one.user}, {one.state}", one.title, one.description]
    print_line("\n".join(filter(None, heading)) + "\n")
    print_table(["GPU", "MODEL", "START", "END"], map(_hold_row, one.holds))
    name_calendar()


def _hold_row(hold: Hold) -> list[str | None]:
    end = "cancelled" if hold.cancelled else format_time(hold.end)
    return [hold.gpu.name, hold.gpu.model, format_time(hold.start), end]


@app.command("calendar")
def draw_calendar(
    at: At = None,
    duration: Annotated[
        str | None, option("--for", "DURATION", "How much to show. By default, what fits.")
    ] = None,
    on: On = None,
    exclude: Except = None,
    unfolded: Unfolded = False,
    as_json: Json = False,
) -> None:
    """Draw everyone's bookings of the coming days as a timeline.

    Example: hive reserve calendar --for 2w --on @a100
    """
    from hive.reserve.cli.schedule import show_schedule

    length = duration_from(duration)
    show_schedule(time_from(at), length, on, exclude, unfolded=unfolded, as_json=as_json)


@app.command()
def export(
    file: Annotated[Path | None, argument("[FILE]", "By default, standard output.")] = None,
    kind: Annotated[
        Format | None, option("--format", "ics|csv", "By default, the file's suffix decides.")
    ] = None,
    everything: Everything = False,
    holder: Holder = None,
    since: Since = None,
    until: Before = None,
) -> None:
    """Write what `list` shows as iCalendar or CSV.

    Example: hive reserve export bookings.ics
    """
    from hive.reserve.api import exports

    kind = kind or _format_of(file)
    bookings = _matching(everything, holder, since, until)
    if kind == Format.CSV:
        # Without the mark, Excel reads a file in the system's old encoding.
        data = exports.as_csv(bookings).encode("utf-8-sig" if file else "utf-8")
    else:
        data = exports.as_icalendar(bookings, opened()[0].name()).encode()
    _write(data, file)
    if file:
        note(f"Wrote {plural(len(bookings), 'booking')} to {file}.")


def _matching(
    everything: bool, holder: str | None, since: str | None, until: str | None
) -> list[Booking]:
    start = None if since is None else read_past_time(since)
    end = end_from(until, start)
    calendar, user = opened()
    return calendar.bookings(
        user, everyone=everything, past=everything, holder=holder, start=start, end=end
    )


def _format_of(file: Path | None) -> Format:
    try:
        return Format(file.suffix[1:].lower() if file else "")
    except ValueError:
        raise InputError(
            "The format is not clear.", remedy="Name a .ics or .csv file, or pass --format."
        ) from None


def _write(data: bytes, file: Path | None) -> None:
    if not file:
        sys.stdout.buffer.write(data)
    else:
        with atomic_write(file) as draft:
            draft.write_bytes(data)
