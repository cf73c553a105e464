"""Describes bookings, periods and hardware in words, for the commands' messages."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from hive.core import fold_names, format_time
from hive.reserve.domain.blackouts import Cut
from hive.reserve.domain.bookings import Booking, ending_early, remaining
from hive.reserve.domain.nodes import Gpu, fold_gpus
from hive.reserve.domain.requests import CalendarName
from hive.reserve.domain.rules import Hardware
from hive.reserve.service import descriptions

NO_BOOKINGS = "You have no bookings. Make one with `hive reserve 1 --for 4h`."


def confirmation(booking: Booking) -> str:
    """Return the sentence that confirms a new booking."""
    return f"Booked {holding(booking)} as booking:{booking.id}"


def holding(booking: Booking) -> str:
    """Describe which GPUs a booking holds, and for what period."""
    start = booking.start if booking.state == "upcoming" else None
    early = ending_early(booking)
    exception = f" (but only {descriptions.holds(early, format_time)})" if early else ""
    return f"{gpus_of(booking)} {period(start, booking.end)}{exception}"


def one_line(booking: Booking) -> str:
    """Describe a booking on one line, with its number, title, holder, GPUs and period."""
    return f"{_named(booking)}: {holding(booking)}"


def loss(booking: Booking, cut: Cut) -> str:
    """Describe the time that a cut takes from a booking, and the bookings that continue it."""
    rest = ", ".join(f"booking:{number}" for number in cut.continued_as)
    later = f", and goes on as {rest}" if rest else ""
    return f"{_named(booking)} loses {descriptions.holds(cut.lost, format_time)}{later}"


def _named(booking: Booking) -> str:
    title = f" ({' '.join(booking.title.split())})" if booking.title else ""
    return f"booking {booking.id}{title} of {booking.user}"


def held_gpus(booking: Booking) -> list[Gpu]:
    """Return the GPUs that a booking still holds or, once it is over, all that it held."""
    used = [hold for hold in booking.holds if not hold.cancelled]
    return [hold.gpu for hold in remaining(booking) or used or booking.holds]


def gpus_of(booking: Booking) -> str:
    """Return a booking's GPUs as a folded list of names, marked if any is simulated."""
    gpus = held_gpus(booking)
    return fold_gpus(gpus) + (" (simulated)" if any(gpu.simulated for gpu in gpus) else "")


def losses(booking: Booking) -> str:
    """Return a suffix that names the GPUs that a booking loses early, or an empty string."""
    early = ending_early(booking)
    return f", loses {descriptions.ends(early, format_time)}" if early else ""


def period(start: datetime | None, end: datetime | None) -> str:
    """Describe a period as "from START until END", leaving out an end that is None."""
    ends = {"from": start, "until": end}
    return " ".join(f"{word} {format_time(moment)}" for word, moment in ends.items() if moment)


def brief_time(moment: datetime, now: datetime) -> str:
    """Format a time briefly: `18:30` today, `Sat 09:00` within a week, or else the date."""
    local = moment.astimezone()
    days = (local.date() - now.astimezone().date()).days
    return local.strftime("%H:%M" if days == 0 else "%a %H:%M" if 0 < days < 7 else "%Y-%m-%d")


def calendar_name(calendar: CalendarName) -> str:
    """Say where the calendar is, and how to share it if it is private."""
    if not calendar.private:
        return f"Calendar: {calendar.location}"
    return (
        f"Calendar: {calendar.location}\n"
        "It is private: others cannot see it. To share it, run `hive reserve serve`."
    )


def hardware(selection: Hardware, known: Sequence[Gpu], nodes: Mapping[str, str]) -> str:
    """Describe hardware as a selector, using ids for what the calendar no longer knows."""
    if selection.everything:
        return "all"
    gpus = {gpu.id: gpu for gpu in known}
    parts = [
        fold_names(nodes.get(node, node) for node in selection.nodes),
        fold_gpus(selection.devices_outside_nodes(gpus)),
        *(device for device in selection.devices if device not in gpus),
    ]
    return ",".join(filter(None, parts)) or "nothing"
