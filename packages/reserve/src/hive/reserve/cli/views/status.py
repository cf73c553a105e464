"""The status view that `hive reserve` shows with no command, printed once or kept live.

It has a row for each GPU if they fit, or else a row for each node, or else totals and a map.
"""

import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from hive.core import HiveError, fold_names
from hive.core.cli import note, print_json, print_line, progress, unwind_on_signals, warn
from hive.reserve.api.documents import for_cli
from hive.reserve.api.documents.bookings import overview_document
from hive.reserve.cli.session import note_no_gpus, opened
from hive.reserve.cli.views import sentences
from hive.reserve.cli.views.canvas import (
    GAP,
    STYLES,
    Cell,
    Viewport,
    fitted,
    for_output,
    model_name,
    models_of,
    paragraphs,
    plain,
    print_lines,
    side_by_side,
    table,
    wrapped,
)
from hive.reserve.domain.availability import Availability
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.nodes import UNKNOWN_USER, Gpu, fold_gpus
from hive.reserve.domain.requests import Overview

MAX_BOOKINGS = 8
MAX_FAULTS = 5

_MARKS = dict(zip(STYLES, "·◆■▲░×? ", strict=True))  # noqa: RUF001
_MAX_MARKS = 16

Gpus = Sequence[Availability]


def draw_screen(overview: Overview, user: str, viewport: Viewport) -> list[Text]:
    """Draw the GPUs and the user's bookings in as much detail as the viewport allows."""
    screen = _Screen(overview, user, viewport)
    return paragraphs(*screen.gpus(), screen.bookings())


def faults(overview: Overview) -> list[str]:
    """Return a line for each unreadable node and each GPU fault, grouping equal ones."""
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    gpus: defaultdict[str, list[Gpu]] = defaultdict(list)
    for node, error in overview.unread.items():
        nodes[error].append(node)
    for entry in overview.gpus:
        if entry.sighting.error:
            gpus[f" is broken: {entry.sighting.error}"].append(entry.gpu)
        elif entry.sighting.warning:
            gpus[f": {entry.sighting.warning}"].append(entry.gpu)
    lines = [f"{fold_names(names)} could not be read: {error}" for error, names in nodes.items()]
    lines += [fold_gpus(alike) + fault for fault, alike in gpus.items()]
    if len(lines) <= MAX_FAULTS:
        return lines
    return [*lines[: MAX_FAULTS - 1], f"{len(lines) - MAX_FAULTS + 1} more faults are in --json."]


class _Screen:
    def __init__(self, overview: Overview, user: str, viewport: Viewport) -> None:
        self._overview, self._user, self._viewport = overview, user, viewport
        self._usable = [entry for entry in overview.gpus if entry.status != "split"]
        self._nodes = _grouped(self._usable, lambda gpu: gpu.node)

    def gpus(self) -> list[list[Text]]:
        everything, viewport = self._overview.gpus, self._viewport
        if not everything:
            return []
        if len(everything) <= viewport.rows:
            columns = "GPU, ~MODEL, >LOAD, >MEMORY, STATE, ~HOLDER, FREE"
            return [table(columns, map(self._gpu_row, everything), viewport)]
        if len(self._nodes) <= viewport.rows:
            columns = "NODE, ~MODEL, GPUS, >FREE, >LOAD, >MEM, ~HOLDERS, NEXT FREE"
            return [
                table(columns, map(self._node_row, self._nodes.values()), viewport),
                self._legend(),
            ]
        models = _grouped(self._usable, model_name)
        columns = "~MODEL, >NODES, >FREE, >ON ONE NODE, >LOAD, >MEM, NEXT FREE"
        sums = table(columns, map(self._model_row, models.values()), viewport)
        return [sums, self._map(viewport.rows - len(sums)), self._legend()]

    def bookings(self) -> list[Text]:
        own_bookings = sorted(self._overview.bookings, key=lambda booking: booking.start)
        shown = min(max(self._viewport.rows // 6, 2), MAX_BOOKINGS)
        rows = [self._booking_row(booking) for booking in own_bookings[:shown]]
        lines = table(">YOURS, ~GPUS, START, END, ~TITLE", rows, self._viewport) if rows else []
        more = len(own_bookings) - len(rows)
        return lines + [plain(f"{more} more in `hive reserve list`.", "dim")] * bool(more)

    def _booking_row(self, booking: Booking) -> list[Cell]:
        gpus = sentences.gpus_of(booking) + sentences.losses(booking)
        return [
            str(booking.id),
            gpus,
            self._start(booking.start),
            self._time(booking.end),
            booking.title,
        ]

    def _gpu_row(self, entry: Availability) -> list[Cell]:
        used, total = entry.sighting.memory_used_mib, entry.gpu.memory_total_mib
        memory = "/".join("?" if mib is None else f"{mib / 1024:.0f}" for mib in (used, total))
        is_stale = entry.status == "unknown" and entry.gpu.node in self._overview.stale
        state = plain("stale" if is_stale else entry.status, STYLES[self._state(entry)])
        name, load = entry.gpu.name, _load([entry])
        return [
            name,
            model_name(entry.gpu),
            load,
            f"{memory} GiB",
            state,
            _holder_cell(entry),
            self._free(entry),
        ]

    def _node_row(self, gpus: Gpus) -> list[Cell]:
        holders = Counter(entry.holder.user for entry in gpus if entry.holder)
        holders.update(user for entry in gpus if not entry.holder for user in _users(entry))
        return [
            gpus[0].gpu.node,
            models_of(entry.gpu for entry in gpus),
            self._state_marks(gpus),
            _free_share(gpus),
            _load(gpus),
            _memory_share(gpus),
            ", ".join(user for user, _ in holders.most_common()),
            self._next_free(gpus),
        ]

    def _model_row(self, gpus: Gpus) -> list[Cell]:
        nodes = _grouped(gpus, lambda gpu: gpu.node).values()
        return [
            model_name(gpus[0].gpu),
            f"{len(nodes):,}",
            _free_share(gpus),
            str(max(map(_count_free, nodes))),
            _load(gpus),
            _memory_share(gpus),
            self._next_free(gpus),
        ]

    def _map(self, rows: int) -> list[Text]:
        """Draw each node's name and GPU states, keeping the freest nodes if not all fit."""
        name_width = min(max(map(len, self._nodes)), self._viewport.width // 2)
        marks = {name: self._state_marks(gpus) for name, gpus in self._nodes.items()}
        width = name_width + 1 + max(node_marks.cell_len for node_marks in marks.values())
        across = max((self._viewport.width + GAP) // (width + GAP), 1)
        names, ending = list(marks), []
        if len(names) > rows * across:
            by_room = sorted(names, key=lambda name: -_count_free(self._nodes[name]))
            shown = set(by_room[: max(rows - 1, 1) * across])
            ending = [plain(f"These are the {len(shown):,} freest of {len(names):,} nodes.", "dim")]
            names = [name for name in names if name in shown]
        cells = [
            fitted(Text.assemble(fitted(plain(name), name_width), " ", marks[name]), width)
            for name in names
        ]
        down = math.ceil(len(cells) / across)
        return [side_by_side(cells[row::down]) for row in range(down)] + ending

    def _state_marks(self, gpus: Gpus) -> Text:
        states = [self._state(entry) for entry in gpus]
        if len(states) > _MAX_MARKS:  # Scale down, as for a node with 56 MIG slices.
            states.sort(key=list(STYLES).index)
            states = [states[i * len(states) // _MAX_MARKS] for i in range(_MAX_MARKS)]
        return Text.assemble(*((_MARKS[state], STYLES[state]) for state in states))

    def _legend(self) -> list[Text]:
        counts = Counter(map(self._state, self._usable))
        items = (
            Text.assemble((_MARKS[state], style), f" {counts[state]:,} {state}")
            for state, style in STYLES.items()
            if counts[state] or state == "free"
        )
        hint = plain("Zoom in with --on NODE, or unfold with --all.", "dim")
        return wrapped([*items, hint], self._viewport)

    def _state(self, entry: Availability) -> str:
        is_mine = entry.status == "booked" and entry.holder and entry.holder.user == self._user
        return "yours" if is_mine else entry.status

    def _free(self, entry: Availability) -> Cell:
        if entry.status == "free":
            until = f"until {self._time(entry.free_until)}" if entry.free_until else "now"
            return plain(until, STYLES["free"])
        return f"at {self._time(moment)}" if (moment := _free_at(entry)) else None

    def _next_free(self, gpus: Gpus) -> Cell:
        if _count_free(gpus):
            return plain("now", STYLES["free"])
        first = min(filter(None, map(_free_at, gpus)), default=None)
        return self._time(first) if first else None

    def _start(self, moment: datetime) -> Cell:
        return (
            plain("now", STYLES["yours"]) if moment <= self._overview.as_of else self._time(moment)
        )

    def _time(self, moment: datetime) -> str:
        return sentences.brief_time(moment, self._overview.as_of)


def _grouped(gpus: Iterable[Availability], key: Callable[[Gpu], str]) -> dict[str, Gpus]:
    groups: defaultdict[str, list[Availability]] = defaultdict(list)
    for entry in gpus:
        groups[key(entry.gpu)].append(entry)
    return dict(groups)


def _free_at(entry: Availability) -> datetime | None:
    """Return when a GPU becomes free, or None if it is broken, unread or not reserved."""
    return entry.free_at if entry.status in ("booked", "maintenance") else None


def _users(entry: Availability) -> list[str]:
    return ["unknown" if user == UNKNOWN_USER else user for user in entry.sighting.users]


def _holder_cell(entry: Availability) -> Cell:
    """Return the GPU's holder, followed in brackets by anyone else who is using it."""
    holder = entry.holder.user if entry.holder else ""
    if entry.maintenance and not holder:
        return entry.maintenance.reason
    others = ", ".join(user for user in _users(entry) if user != holder)
    parts = [plain(holder), plain(others and f"({others})", STYLES["busy"])]
    return Text(" ").join(filter(None, parts)) or None


def _count_free(gpus: Gpus) -> int:
    return sum(entry.status == "free" for entry in gpus)


def _free_share(gpus: Gpus) -> Text:
    free = _count_free(gpus)
    return plain(f"{free:,}/{len(gpus):,}", STYLES["free"] if free else "")


def _load(gpus: Gpus) -> str:
    known = [load for entry in gpus if (load := entry.sighting.utilization_pct) is not None]
    return f"{fmean(known):.0f}%" if known else "?"


def _memory_share(gpus: Gpus) -> str:
    known = [
        (used, total)
        for entry in gpus
        if (used := entry.sighting.memory_used_mib) is not None
        and (total := entry.gpu.memory_total_mib)
    ]
    return f"{sum(u for u, _ in known) / sum(t for _, t in known):.0%}" if known else "?"


INTERVAL_S = 3.0
ROWS = 40


@dataclass(frozen=True, kw_only=True)
class StatusView:
    """Reads the state of the selected GPUs, and shows it once or continuously."""

    on: tuple[str, ...]
    exclude: tuple[str, ...]
    unfolded: bool

    def show(self, *, as_json: bool) -> None:
        """Print the current state once, as text or as JSON."""
        overview = self._read_with_progress()
        if as_json:
            print_json(for_cli(overview_document(overview, opened()[0].name())))
        else:
            self._print(overview)

    def watch(self, *, as_json: bool) -> None:
        """Keep showing the state until Ctrl-C, on a live screen or as a stream of updates."""
        unwind_on_signals()
        # Read before taking over the screen, since an SSH key may prompt for its passphrase.
        first = self._read_with_progress()
        with suppress(KeyboardInterrupt):
            if as_json or not sys.stdout.isatty():
                self._stream(first, as_json=as_json)
            else:
                self._keep_live(first)

    def _read_with_progress(self) -> Overview:
        with progress("Reading the GPUs"):
            return self._read()

    def _read(self) -> Overview:
        calendar, user = opened()
        return calendar.nodes.overview(user, on=self.on, exclude=self.exclude)

    def _poll(self, first: Overview) -> Iterator[Overview | HiveError]:
        """Yield `first`, and then a new overview or the error after each pause.

        The pause is at least as long as the last read took, so a slow fleet is polled less often.
        """
        yield first
        pause = INTERVAL_S
        while True:
            time.sleep(pause)
            began = time.monotonic()
            try:
                yield self._read()
            except HiveError as error:
                yield error
            pause = max(INTERVAL_S, time.monotonic() - began)

    def _print(self, overview: Overview) -> None:
        calendar, user = opened()
        lines = draw_screen(overview, user, Viewport.of_output(rows=ROWS, unfolded=self.unfolded))
        if lines:
            print_lines([*lines, Text()])
        print_line(sentences.calendar_name(calendar.name()))
        for fault in faults(overview):
            warn(fault)
        if not overview.gpus:
            note_no_gpus()
        elif not overview.bookings:
            note(sentences.NO_BOOKINGS)

    def _stream(self, first: Overview, *, as_json: bool) -> None:
        for update in self._poll(first):
            if isinstance(update, HiveError):
                warn(update.one_line)
            elif as_json:
                print_json(for_cli(overview_document(update, opened()[0].name())), one_line=True)
            else:
                print_line(f"\nAt {update.as_of.astimezone():%H:%M:%S}")
                self._print(update)

    def _keep_live(self, first: Overview) -> None:
        page = _Page(first, unfolded=self.unfolded)
        with Live(page, screen=True, refresh_per_second=1) as live:
            for update in self._poll(first):
                page.show(update)
                live.refresh()


class _Page:
    """The live screen. It is laid out again at every refresh, so it follows the terminal's size."""

    def __init__(self, overview: Overview, *, unfolded: bool) -> None:
        self._overview = overview
        self._error: HiveError | None = None
        self._unfolded = unfolded

    def show(self, update: Overview | HiveError) -> None:
        if isinstance(update, HiveError):
            self._error = update
        else:
            self._overview, self._error = update, None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, height = options.size
        footer = self._footer()
        body = self._body(width, max(height - len(footer) - 1, 1))
        for line in [*body, Text(), *footer]:
            yield for_output(fitted(line, width))

    def _body(self, width: int, height: int) -> list[Text]:
        """Draw the overview in the most detail that fits the height."""
        user = opened()[1]
        rows = sys.maxsize if self._unfolded else height
        lines = draw_screen(self._overview, user, Viewport(width, rows))
        while len(lines) > height and 1 < rows <= height:
            rows = max(rows - (len(lines) - height), 1)
            lines = draw_screen(self._overview, user, Viewport(width, rows))
        if len(lines) > height:
            return [*lines[: height - 1], plain(f"{len(lines) - height + 1} more lines", "dim")]
        return lines or [plain("No GPU was found.")]

    def _footer(self) -> list[Text]:
        lines = [plain(fault, "red") for fault in faults(self._overview)]
        read_at = f"{self._overview.as_of.astimezone():%H:%M:%S}"
        if self._error:
            lines.append(plain(f"Stale since {read_at}: {self._error.one_line}", "bold red"))
        first, *rest = sentences.calendar_name(opened()[0].name()).split("\n")
        return lines + [plain(line, "dim") for line in (f"{read_at}  {first}", *rest)]
