"""`hive reserve list`: in full where that fits, and else with shorter times and cut texts."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from rich.text import Text

from hive.core import format_time
from hive.reserve.cli import wording
from hive.reserve.cli.drawing.canvas import Cell, Room, plain, print_lines, table
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.nodes import fold_gpus

_COLUMNS = ">ID, ~USER, STATE, ~GPUS, START, END, ~TITLE"


def print_bookings(bookings: Sequence[Booking]) -> None:
    print_lines(draw_bookings(bookings, Room.of_output(rows=len(bookings), unfolded=True)))


def draw_bookings(bookings: Sequence[Booking], room: Room) -> list[Text]:
    full = table(_COLUMNS, map(_full_row, bookings), replace(room, clips=False))
    if not room.clips or max(line.cell_len for line in full) <= room.width:
        return full
    footnote = "* Simulated. " * any(map(_is_simulated, bookings))
    footnote += "`hive reserve show ID` has one in full."
    return [*table(_COLUMNS, map(_short_row, bookings), room), plain(footnote, "dim")]


def _full_row(one: Booking) -> list[Cell]:
    times = map(format_time, (one.start, one.end))
    gpus = wording.gpus_of(one) + wording.losses(one)
    return [str(one.id), one.user, one.state, gpus, *times, one.title]


def _short_row(one: Booking) -> list[Cell]:
    gpus = "*" * _is_simulated(one) + fold_gpus(wording.held_gpus(one)) + wording.losses(one)
    times = (_short_time(moment, one.as_of) for moment in (one.start, one.end))
    return [str(one.id), one.user, one.state, gpus, *times, one.title]


def _short_time(moment: datetime, now: datetime) -> str:
    brief, local = wording.brief_time(moment, now), moment.astimezone()
    is_near = abs(moment - now).days < 150
    return f"{local.day} {local:%b %H:%M}" if is_near and ":" not in brief else brief


def _is_simulated(booking: Booking) -> bool:
    return any(hold.gpu.simulated for hold in booking.holds)
