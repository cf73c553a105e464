"""Bookings as a table for `hive reserve list`, and as a timeline for `hive reserve calendar`."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from statistics import fmean

from rich.text import Text

from hive.core import fold_names, format_duration, format_time
from hive.reserve.cli.views import sentences
from hive.reserve.cli.views.canvas import (
    STYLES,
    Cell,
    Viewport,
    fitted,
    model_name,
    paragraphs,
    plain,
    print_lines,
    table,
    wrapped,
)
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.nodes import Gpu, fold_gpus
from hive.reserve.domain.rules import Maintenance

_DAY = timedelta(days=1)
_STEPS = [timedelta(minutes=m) for m in (1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720)]
_USUAL_STEPS = [timedelta(hours=hours) for hours in (1, 2, 3)]
_STROKES = {"booked": "━", "yours": "═", "maintenance": "░"}
_SHARES = "▂▄▆█"


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The GPUs, bookings and maintenance that a timeline shows."""

    gpus: Sequence[Gpu]
    bookings: Sequence[Booking]
    maintenance: Sequence[Maintenance]
    start: datetime
    end: datetime | None
    """The end of the timeline, or None to show as much as fits."""


@dataclass(frozen=True)
class _Bar:
    kind: str
    label: str
    key: int
    start: datetime
    end: datetime


Lane = tuple[_Bar | None, ...]
"""The bar that each column shows for one GPU, or None where it is free."""


def horizon(start: datetime, viewport: Viewport) -> datetime:
    """Return the latest time that a timeline with no given end can reach."""
    return start + viewport.width * _USUAL_STEPS[-1]


def draw_timeline(schedule: Schedule, user: str, viewport: Viewport) -> list[Text]:
    """Draw the schedule as lines of text: time headings, rows of bars and a legend."""
    bars, margin = _bars(schedule, user), 0
    # The labels depend on the columns, and the columns get the width that the labels leave.
    while True:
        axis = _Axis(schedule, viewport.width - margin - 1)
        lanes = {gpu: axis.lane(bars[gpu.id]) for gpu in schedule.gpus}
        rows, legend = _rows(lanes, axis, viewport)
        needed = min(max(len(name) for name, _ in rows) + 1, viewport.width // 3)
        if needed <= margin:
            break
        margin = needed
    rows = [*(("", line) for line in axis.headings()), *rows]
    lines = [Text.assemble(fitted(plain(name), margin), " ", line) for name, line in rows]
    scale = plain(f"A column is {format_duration(axis.step)}.", "dim")
    simulated = [plain("Some GPUs are simulated.", "dim")] * any(g.simulated for g in lanes)
    return paragraphs(lines, wrapped([*legend, scale, *simulated], viewport))


def _bars(schedule: Schedule, user: str) -> defaultdict[str, list[_Bar]]:
    """Return the bars of each GPU, by its id.

    A booking of a whole GPU also covers the slices that the GPU has since been split into.
    """
    bars: defaultdict[str, list[_Bar]] = defaultdict(list)
    for booking in schedule.bookings:
        kind = "yours" if booking.user == user else "booked"
        for hold in (hold for hold in booking.holds if not hold.cancelled):
            bars[hold.gpu.id].append(_Bar(kind, booking.user, booking.id, hold.start, hold.end))
    for gpu in schedule.gpus:
        bars[gpu.id] += bars.get(gpu.parent or "", [])
    for window in schedule.maintenance:
        end = window.end or datetime.max.replace(tzinfo=UTC)
        for gpu in filter(window.hardware.includes, schedule.gpus):
            bars[gpu.id].append(
                _Bar("maintenance", window.reason or "", window.id, window.start, end)
            )
    return bars


class _Axis:
    """The time axis. Every day gets the same number of columns, even one of 23 or 25 hours."""

    def __init__(self, schedule: Schedule, columns: int) -> None:
        start, end = schedule.start, schedule.end
        self.step = _step(schedule, columns)
        wall = start.astimezone().replace(tzinfo=None)
        first = wall - (wall - datetime.combine(wall, time())) % min(self.step, _DAY)
        walls = (first + count * self.step for count in range(columns + 1))
        edges = (local_edge.astimezone(UTC) for local_edge in walls)
        # The columns of an hour that the clocks skip hold no time at all.
        real = sorted({moment for moment in edges if moment > start})
        self._edges = [start, *real[: bisect_left(real, end) + 1 if end else columns]]
        self._walls = [first, *(e.astimezone().replace(tzinfo=None) for e in self._edges[1:-1])]

    def lane(self, bars: Sequence[_Bar]) -> Lane:
        """Return the bar to show in each column, which is the one that covers most of it.

        A column with any bar in it, however short, never looks free.
        """
        edges = self._edges
        best: list[tuple[timedelta, _Bar | None]] = [(timedelta(), None)] * len(self._walls)
        for bar in bars:
            first, last = bisect_right(edges, bar.start) - 1, bisect_left(edges, bar.end)
            for column in range(max(first, 0), min(last, len(best))):
                share = min(bar.end, edges[column + 1]) - max(bar.start, edges[column])
                if share >= best[column][0]:
                    best[column] = share, bar
        return tuple(bar for _, bar in best)

    def free(self, column: int) -> tuple[str, str]:
        return "╎" if self.step < _DAY and self._starts_day(column) else "·", "dim"

    def headings(self) -> list[Text]:
        columns = range(len(self._walls))
        if self.step >= _DAY:
            form = "{0.day} {0:%b}" if self.step < 7 * _DAY else "{0:%b %Y}"
            dates = {column: form.format(self._walls[column]) for column in columns[::7]}
            return [Text(self._ruler(dates), "bold")]
        days = {c: f"{self._walls[c]:%a} {self._walls[c].day}" for c in columns}
        days = {c: name for c, name in days.items() if c == 0 or self._starts_day(c)}
        every = next((m for m in (15, 30, 60, 120, 180, 360, 720) if self._spans(m) >= 4), None)
        if not every:
            return [Text(self._ruler(days), "bold")]
        hours = {
            column: str(wall.hour) if every >= 60 else f"{wall:%H:%M}"
            for column, wall in enumerate(self._walls)
            if (wall.hour * 60 + wall.minute) % every == 0
        }
        return [Text(self._ruler(days), "bold"), Text(self._ruler(hours), "dim")]

    def _spans(self, minutes: int) -> float:
        """Return how many columns an interval spans, or 0 if that is not a whole number.

        The count is halved for intervals under an hour, whose labels need twice the room.
        """
        columns = timedelta(minutes=minutes) / self.step
        return columns / (1 if minutes >= 60 else 2) if columns.is_integer() else 0

    def _starts_day(self, column: int) -> bool:
        return column > 0 and self._walls[column].date() != self._walls[column - 1].date()

    def _ruler(self, labels: dict[int, str]) -> str:
        """Place each label at its column, unless it would overlap another or overrun the line."""
        if labels.keys() > {0} and sorted(labels)[1] <= len(labels[0]) < 2 * _DAY / self.step:
            labels = {column: text for column, text in labels.items() if column}
        line = ""
        for column, text in labels.items():
            if (not line or column > len(line)) and column + len(text) <= len(self._walls):
                line = line.ljust(column) + text
        return line


def _step(schedule: Schedule, columns: int) -> timedelta:
    """Choose the time that one column stands for.

    A timeline with no given end shows a few days, and fewer if the bookings end sooner.
    """
    ends = [booking.end for booking in schedule.bookings]
    ends += [window.start for window in schedule.maintenance]
    least = ((schedule.end or max(ends, default=schedule.start)) - schedule.start) / (columns - 1)
    if not schedule.end:
        return next((step for step in _USUAL_STEPS if step >= least), _USUAL_STEPS[-1])
    return next((step for step in _STEPS if step >= least), math.ceil(least / _DAY) * _DAY)


def _rows(
    lanes: dict[Gpu, Lane], axis: _Axis, viewport: Viewport
) -> tuple[list[tuple[str, Text]], list[Text]]:
    """Return the labelled rows and their legend.

    The rows are bars if they fit. Otherwise they show the share that is taken by node or by model.
    """
    free = Text.assemble(("·", "dim"), " free")
    same = _merge_lanes(lanes)
    if len(same) <= viewport.rows:
        kinds = {bar.kind for lane in lanes.values() for bar in lane if bar}
        legend = [
            Text.assemble((s * 2, STYLES[k]), f" {k}") for k, s in _STROKES.items() if k in kinds
        ]
        return [(name, _draw_bars(lane, axis)) for name, lane in same], [free, *legend]
    groups = _group_lanes(lanes, lambda gpu: gpu.node)
    if len(groups) > viewport.rows:
        groups = _group_lanes(lanes, model_name)
    legend = [
        Text.assemble((_SHARES[:3], STYLES["booked"]), " partly taken"),
        Text.assemble((_SHARES[3], STYLES["booked"]), " all taken"),
        plain("Zoom in with --on NODE, or unfold with --all.", "dim"),
    ]
    return [(name, _draw_shares(group, axis)) for name, group in groups.items()], [free, *legend]


def _merge_lanes(lanes: dict[Gpu, Lane]) -> list[tuple[str, Lane]]:
    """Merge identical lanes into one row, for GPUs of one node and for whole nodes."""
    nodes: defaultdict[str, defaultdict[Lane, list[Gpu]]] = defaultdict(lambda: defaultdict(list))
    for gpu, lane in lanes.items():
        nodes[gpu.node][lane].append(gpu)
    rows: list[tuple[str, Lane]] = []
    for whole, run in itertools.groupby(nodes, lambda n: len(nodes[n]) == 1 and [*nodes[n]]):
        if whole:
            rows.append((fold_names(run), whole[0]))
        else:
            rows += ((fold_gpus(gpus), lane) for node in run for lane, gpus in nodes[node].items())
    return rows


def _group_lanes(lanes: dict[Gpu, Lane], key: Callable[[Gpu], str]) -> dict[str, list[Lane]]:
    groups: defaultdict[str, list[Lane]] = defaultdict(list)
    for gpu, lane in lanes.items():
        groups[key(gpu)].append(lane)
    return groups


def _draw_bars(lane: Lane, axis: _Axis) -> Text:
    return Text.assemble(*_pieces(lane, axis))


def _pieces(lane: Lane, axis: _Axis) -> Iterator[Text | tuple[str, str]]:
    for bar, run in itertools.groupby(range(len(lane)), lane.__getitem__):
        columns = list(run)
        if not bar:
            yield from map(axis.free, columns)
            continue
        label = plain(bar.label, STYLES[bar.kind])
        # A stroke always shows, so that names neither run together nor pass for a free column.
        label.truncate(len(columns) - 1, overflow="crop")
        yield label
        yield _STROKES[bar.kind] * (len(columns) - label.cell_len), STYLES[bar.kind]


def _draw_shares(lanes: Sequence[Lane], axis: _Axis) -> Text:
    def cell(column: int, bars: Sequence[_Bar | None]) -> tuple[str, str]:
        if not (share := fmean(bar is not None for bar in bars)):
            return axis.free(column)
        return _SHARES[math.floor(share * 3)], STYLES["booked"]

    return Text.assemble(*itertools.starmap(cell, enumerate(zip(*lanes, strict=True))))


_COLUMNS = ">ID, ~USER, STATE, ~GPUS, START, END, ~TITLE"


def print_bookings(bookings: Sequence[Booking]) -> None:
    """Print bookings as a table that fits the terminal."""
    print_lines(draw_bookings(bookings, Viewport.of_output(rows=len(bookings), unfolded=True)))


def draw_bookings(bookings: Sequence[Booking], viewport: Viewport) -> list[Text]:
    """Draw bookings as a table, with shorter cells if the full table is too wide."""
    full = table(_COLUMNS, map(_full_row, bookings), replace(viewport, clips=False))
    if not viewport.clips or max(line.cell_len for line in full) <= viewport.width:
        return full
    footnote = "* Simulated. " * any(map(_is_simulated, bookings))
    footnote += "`hive reserve show ID` shows one in full."
    return [*table(_COLUMNS, map(_short_row, bookings), viewport), plain(footnote, "dim")]


def _full_row(booking: Booking) -> list[Cell]:
    times = map(format_time, (booking.start, booking.end))
    gpus = sentences.gpus_of(booking) + sentences.losses(booking)
    return [str(booking.id), booking.user, booking.state, gpus, *times, booking.title]


def _short_row(booking: Booking) -> list[Cell]:
    gpus = (
        "*" * _is_simulated(booking)
        + fold_gpus(sentences.held_gpus(booking))
        + sentences.losses(booking)
    )
    times = (_short_time(moment, booking.as_of) for moment in (booking.start, booking.end))
    return [str(booking.id), booking.user, booking.state, gpus, *times, booking.title]


def _short_time(moment: datetime, now: datetime) -> str:
    brief, local = sentences.brief_time(moment, now), moment.astimezone()
    is_near = abs(moment - now).days < 150
    return f"{local.day} {local:%b %H:%M}" if is_near and ":" not in brief else brief


def _is_simulated(booking: Booking) -> bool:
    return any(hold.gpu.simulated for hold in booking.holds)
