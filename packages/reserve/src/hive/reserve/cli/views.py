"""Tables and sentences for people."""

from collections.abc import Sequence

from hive.core import format_memory, format_time
from hive.core.cli import note, print_line, print_table, warn
from hive.reserve.domain.availability import Availability
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.devices import fold_gpus
from hive.reserve.service.refusal import HOW_TO_GET_GPUS
from hive.reserve.service.values import CalendarName, Overview

NO_BOOKINGS = "You have no bookings. Make one with `hive reserve 1 --for 4h`."


def print_overview(overview: Overview, calendar: CalendarName) -> None:
    if overview.gpus:
        columns = ["GPU", "MODEL", "LOAD", "MEMORY", "STATE", "HOLDER", "IN USE BY"]
        print_table(columns, map(_gpu_row, overview.gpus), right=["LOAD", "MEMORY"])
        print_line()
    if overview.bookings:
        print_bookings(overview.bookings)
        print_line()
    print_line(calendar_line(calendar))
    _warn_of_faults(overview)
    if not overview.gpus:
        note(f"No GPU was found. {HOW_TO_GET_GPUS}")
    elif not overview.bookings:
        note(NO_BOOKINGS)


def _gpu_row(one: Availability) -> list[object]:
    load, holder = one.sighting.utilization_pct, one.holder
    return [
        one.gpu.name,
        one.gpu.model,
        None if load is None else f"{load}%",
        _memory(one.sighting.memory_used_mib, one.gpu.memory_total_mib),
        one.status,
        f"{holder.user} until {format_time(holder.end)}" if holder else None,
        ", ".join(one.sighting.users) or None,
    ]


def _memory(*used_and_total: int | None) -> str:
    return " / ".join("?" if mib is None else format_memory(mib) for mib in used_and_total)


def _warn_of_faults(overview: Overview) -> None:
    for node, error in overview.unread.items():
        warn(f"{node} could not be read: {error}")
    for one in overview.gpus:
        if one.sighting.error:
            warn(f"{one.gpu.name} is broken: {one.sighting.error}")


def print_bookings(bookings: Sequence[Booking]) -> None:
    rows = (
        [b.id, b.user, b.state, gpus_of(b), format_time(b.start), format_time(b.end), b.title]
        for b in bookings
    )
    print_table(["ID", "USER", "STATE", "GPUS", "START", "END", "TITLE"], rows, right=["ID"])


def confirmation(booking: Booking) -> str:
    return f"Booked {gpus_of(booking)} until {format_time(booking.end)} as booking:{booking.id}"


def gpus_of(booking: Booking) -> str:
    gpus = [hold.gpu for hold in booking.holds]
    return fold_gpus(gpus) + (" (simulated)" if any(gpu.simulated for gpu in gpus) else "")


def calendar_line(calendar: CalendarName) -> str:
    if not calendar.private:
        return f"Calendar: {calendar.location}"
    return (
        f"Calendar: {calendar.location}\n"
        "It is private: others cannot see these bookings. To share one, set `[reserve] database`."
    )
