"""`hive reserve calendar`."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from hive.core import load_inventory
from hive.core.cli import print_json, print_line, progress
from hive.reserve.cli import documents, wording
from hive.reserve.cli.drawing.canvas import Room, print_lines
from hive.reserve.cli.drawing.timeline import Schedule, draw_timeline, horizon
from hive.reserve.cli.session import opened, say_no_gpus
from hive.reserve.domain.nodes import Gpu

ROWS = 48
JSON_LENGTH = timedelta(days=7)


def show_schedule(
    start: datetime | None,
    length: timedelta | None,
    on: Sequence[str] | None,
    exclude: Sequence[str] | None,
    *,
    unfolded: bool,
    as_json: bool,
) -> None:
    calendar, user = opened()
    room = Room.of_output(rows=ROWS, unfolded=unfolded)
    start, length = start or datetime.now(UTC), length or (JSON_LENGTH if as_json else None)
    with progress("Reading the calendar"):
        gpus = _gpus(tuple(on or ()), tuple(exclude or ()))
        # The last column reaches past an end that falls inside it.
        reach = start + length * (1 if as_json else 2) if length else horizon(start, room)
        schedule = _schedule(gpus, start, start + length if length else None, reach)
    if as_json:
        print_json(_document(schedule))
        return
    if gpus:
        print_lines(draw_timeline(schedule, user, room))
    else:
        say_no_gpus()
    print_line(wording.calendar_name(calendar.name()))


def _gpus(on: tuple[str, ...], exclude: tuple[str, ...]) -> list[Gpu]:
    """Those that can be booked, in the inventory's order. Nodes are read only if they are new."""
    calendar, user = opened()
    places = {node.id: place for place, node in enumerate(load_inventory())}
    if not (known := [gpu for gpu in calendar.gpus(user) if gpu.node_id in places]):
        known = [one.gpu for one in calendar.overview(user).gpus]
    split = {gpu.parent for gpu in known}
    if on or exclude:
        selected = calendar.hardware(user, on or ("all",), exclude, quick=True)
        known = list(filter(selected.includes, known))
    usable = (gpu for gpu in known if gpu.id not in split)
    return sorted(usable, key=lambda gpu: (places.get(gpu.node_id, 0), gpu.position))


def _schedule(gpus: list[Gpu], start: datetime, end: datetime | None, reach: datetime) -> Schedule:
    calendar, user = opened()
    ids = {gpu.id for gpu in gpus} | {gpu.parent for gpu in gpus}
    bookings = calendar.bookings(user, everyone=True, start=start, end=reach)
    blocks = (one.maintenance for one in calendar.maintenance(user))
    blocks = (one for one in blocks if one.start < reach and (not one.end or one.end > start))
    return Schedule(
        gpus=gpus,
        bookings=[one for one in bookings if any(hold.gpu.id in ids for hold in one.holds)],
        maintenance=[one for one in blocks if any(map(one.hardware.includes, gpus))],
        start=start,
        end=end,
    )


def _document(schedule: Schedule) -> documents.Document:
    return {
        "calendar": documents.calendar(opened()[0].name()),
        "start": schedule.start,
        "end": schedule.end,
        "devices": [documents.gpu(gpu) for gpu in schedule.gpus],
        "bookings": [documents.booking(one) for one in schedule.bookings],
        "maintenance": [asdict(one) for one in schedule.maintenance],
    }
