"""The view of bare `hive reserve`, once or kept live.

It has a row for each GPU, or else for each node, or else sums and a map.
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
from hive.reserve.cli.session import opened, say_no_gpus
from hive.reserve.cli.views import documents, sentences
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

MOST_BOOKINGS = 8
MOST_FAULTS = 5

_MARKS = dict(zip(STYLES, "·◆■▲░×? ", strict=True))  # noqa: RUF001
_LONGEST_STRIP = 16

Gpus = Sequence[Availability]


def draw_screen(overview: Overview, user: str, viewport: Viewport) -> list[Text]:
    screen = _Screen(overview, user, viewport)
    return paragraphs(*screen.gpus(), screen.bookings())


def faults(overview: Overview) -> list[str]:
    """What could not be read, is broken or was warned of, with equal faults told once."""
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    gpus: defaultdict[str, list[Gpu]] = defaultdict(list)
    for node, error in overview.unread.items():
        nodes[error].append(node)
    for one in overview.gpus:
        if one.sighting.error:
            gpus[f" is broken: {one.sighting.error}"].append(one.gpu)
        elif one.sighting.warning:
            gpus[f": {one.sighting.warning}"].append(one.gpu)
    told = [f"{fold_names(names)} could not be read: {error}" for error, names in nodes.items()]
    told += [fold_gpus(alike) + fault for fault, alike in gpus.items()]
    if len(told) <= MOST_FAULTS:
        return told
    return [*told[: MOST_FAULTS - 1], f"{len(told) - MOST_FAULTS + 1} more faults are in --json."]


class _Screen:
    def __init__(self, overview: Overview, user: str, viewport: Viewport) -> None:
        self._overview, self._user, self._viewport = overview, user, viewport
        self._usable = [one for one in overview.gpus if one.status != "split"]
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
                self._key(),
            ]
        models = _grouped(self._usable, model_name)
        columns = "~MODEL, >NODES, >FREE, >ON ONE NODE, >LOAD, >MEM, NEXT FREE"
        sums = table(columns, map(self._model_row, models.values()), viewport)
        return [sums, self._map(viewport.rows - len(sums)), self._key()]

    def bookings(self) -> list[Text]:
        mine = sorted(self._overview.bookings, key=lambda booking: booking.start)
        shown = min(max(self._viewport.rows // 6, 2), MOST_BOOKINGS)
        rows = [self._booking_row(booking) for booking in mine[:shown]]
        lines = table(">YOURS, ~GPUS, START, END, ~TITLE", rows, self._viewport) if rows else []
        more = len(mine) - len(rows)
        return lines + [plain(f"{more} more in `hive reserve list`.", "dim")] * bool(more)

    def _booking_row(self, one: Booking) -> list[Cell]:
        gpus = sentences.gpus_of(one) + sentences.losses(one)
        return [str(one.id), gpus, self._start(one.start), self._time(one.end), one.title]

    def _gpu_row(self, one: Availability) -> list[Cell]:
        used, total = one.sighting.memory_used_mib, one.gpu.memory_total_mib
        memory = "/".join("?" if mib is None else f"{mib / 1024:.0f}" for mib in (used, total))
        is_stale = one.status == "unknown" and one.gpu.node in self._overview.stale
        state = plain("stale" if is_stale else one.status, STYLES[self._state(one)])
        name, load = one.gpu.name, _load([one])
        return [name, model_name(one.gpu), load, f"{memory} GiB", state, _who(one), self._free(one)]

    def _node_row(self, gpus: Gpus) -> list[Cell]:
        holders = Counter(one.holder.user for one in gpus if one.holder)
        holders.update(user for one in gpus if not one.holder for user in _users(one))
        return [
            gpus[0].gpu.node,
            models_of(one.gpu for one in gpus),
            self._strip(gpus),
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
        """Each node as its name and a strip. If they do not all fit, those with most free GPUs."""
        name_width = min(max(map(len, self._nodes)), self._viewport.width // 2)
        strips = {name: self._strip(gpus) for name, gpus in self._nodes.items()}
        width = name_width + 1 + max(strip.cell_len for strip in strips.values())
        across = max((self._viewport.width + GAP) // (width + GAP), 1)
        names, ending = list(strips), []
        if len(names) > rows * across:
            by_room = sorted(names, key=lambda name: -_count_free(self._nodes[name]))
            shown = set(by_room[: max(rows - 1, 1) * across])
            ending = [plain(f"These are the {len(shown):,} freest of {len(names):,} nodes.", "dim")]
            names = [name for name in names if name in shown]
        cells = [
            fitted(Text.assemble(fitted(plain(name), name_width), " ", strips[name]), width)
            for name in names
        ]
        down = math.ceil(len(cells) / across)
        return [side_by_side(cells[row::down]) for row in range(down)] + ending

    def _strip(self, gpus: Gpus) -> Text:
        states = [self._state(one) for one in gpus]
        if len(states) > _LONGEST_STRIP:  # In proportion, as for a node of 56 MIG slices.
            states.sort(key=list(STYLES).index)
            states = [states[i * len(states) // _LONGEST_STRIP] for i in range(_LONGEST_STRIP)]
        return Text.assemble(*((_MARKS[state], STYLES[state]) for state in states))

    def _key(self) -> list[Text]:
        counts = Counter(map(self._state, self._usable))
        items = (
            Text.assemble((_MARKS[state], style), f" {counts[state]:,} {state}")
            for state, style in STYLES.items()
            if counts[state] or state == "free"
        )
        hint = plain("Zoom in with --on NODE, or unfold with --all.", "dim")
        return wrapped([*items, hint], self._viewport)

    def _state(self, one: Availability) -> str:
        is_mine = one.status == "booked" and one.holder and one.holder.user == self._user
        return "yours" if is_mine else one.status

    def _free(self, one: Availability) -> Cell:
        if one.status == "free":
            until = f"until {self._time(one.free_until)}" if one.free_until else "now"
            return plain(until, STYLES["free"])
        return f"at {self._time(moment)}" if (moment := _frees_up(one)) else None

    def _next_free(self, gpus: Gpus) -> Cell:
        if _count_free(gpus):
            return plain("now", STYLES["free"])
        first = min(filter(None, map(_frees_up, gpus)), default=None)
        return self._time(first) if first else None

    def _start(self, moment: datetime) -> Cell:
        return (
            plain("now", STYLES["yours"]) if moment <= self._overview.as_of else self._time(moment)
        )

    def _time(self, moment: datetime) -> str:
        return sentences.brief_time(moment, self._overview.as_of)


def _grouped(gpus: Iterable[Availability], key: Callable[[Gpu], str]) -> dict[str, Gpus]:
    groups: defaultdict[str, list[Availability]] = defaultdict(list)
    for one in gpus:
        groups[key(one.gpu)].append(one)
    return dict(groups)


def _frees_up(one: Availability) -> datetime | None:
    """The end of a booking says nothing of a GPU that is broken or unread."""
    return one.free_at if one.status in ("booked", "maintenance") else None


def _users(one: Availability) -> list[str]:
    return ["unknown" if user == UNKNOWN_USER else user for user in one.sighting.users]


def _who(one: Availability) -> Cell:
    """The holder, and in brackets whoever is on it without holding it."""
    holder = one.holder.user if one.holder else ""
    if one.maintenance and not holder:
        return one.maintenance.reason
    others = ", ".join(user for user in _users(one) if user != holder)
    parts = [plain(holder), plain(others and f"({others})", STYLES["busy"])]
    return Text(" ").join(filter(None, parts)) or None


def _count_free(gpus: Gpus) -> int:
    return sum(one.status == "free" for one in gpus)


def _free_share(gpus: Gpus) -> Text:
    free = _count_free(gpus)
    return plain(f"{free:,}/{len(gpus):,}", STYLES["free"] if free else "")


def _load(gpus: Gpus) -> str:
    known = [load for one in gpus if (load := one.sighting.utilization_pct) is not None]
    return f"{fmean(known):.0f}%" if known else "?"


def _memory_share(gpus: Gpus) -> str:
    known = [
        (used, total)
        for one in gpus
        if (used := one.sighting.memory_used_mib) is not None
        and (total := one.gpu.memory_total_mib)
    ]
    return f"{sum(u for u, _ in known) / sum(t for _, t in known):.0%}" if known else "?"


INTERVAL_S = 3.0
ROWS = 40


@dataclass(frozen=True, kw_only=True)
class StatusView:
    on: tuple[str, ...]
    exclude: tuple[str, ...]
    unfolded: bool

    def show(self, *, as_json: bool) -> None:
        overview = self._first_look()
        if as_json:
            print_json(documents.overview(overview, opened()[0].name()))
        else:
            self._print(overview)

    def watch(self, *, as_json: bool) -> None:
        unwind_on_signals()
        # Before the screen is taken over, since a key may need its passphrase.
        first = self._first_look()
        with suppress(KeyboardInterrupt):
            if as_json or not sys.stdout.isatty():
                self._stream(first, as_json=as_json)
            else:
                self._keep_live(first)

    def _first_look(self) -> Overview:
        with progress("Reading the GPUs"):
            return self._look()

    def _look(self) -> Overview:
        calendar, user = opened()
        return calendar.nodes.overview(user, on=self.on, exclude=self.exclude)

    def _looks(self, first: Overview) -> Iterator[Overview | HiveError]:
        """The slower the fleet is to read, the longer it is left in peace."""
        yield first
        pause = INTERVAL_S
        while True:
            time.sleep(pause)
            began = time.monotonic()
            try:
                yield self._look()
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
            say_no_gpus()
        elif not overview.bookings:
            note(sentences.NO_BOOKINGS)

    def _stream(self, first: Overview, *, as_json: bool) -> None:
        for look in self._looks(first):
            if isinstance(look, HiveError):
                warn(look.one_line)
            elif as_json:
                print_json(documents.overview(look, opened()[0].name()), one_line=True)
            else:
                print_line(f"\nAt {look.as_of.astimezone():%H:%M:%S}")
                self._print(look)

    def _keep_live(self, first: Overview) -> None:
        page = _Page(first, unfolded=self.unfolded)
        with Live(page, screen=True, refresh_per_second=1) as live:
            for look in self._looks(first):
                page.show(look)
                live.refresh()


class _Page:
    """Laid out anew at every refresh, and so for whatever size the terminal has by then."""

    def __init__(self, overview: Overview, *, unfolded: bool) -> None:
        self._overview = overview
        self._error: HiveError | None = None
        self._unfolded = unfolded

    def show(self, look: Overview | HiveError) -> None:
        if isinstance(look, HiveError):
            self._error = look
        else:
            self._overview, self._error = look, None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, height = options.size
        footer = self._footer()
        body = self._body(width, max(height - len(footer) - 1, 1))
        for line in [*body, Text(), *footer]:
            yield for_output(fitted(line, width))

    def _body(self, width: int, height: int) -> list[Text]:
        """As unfolded as fits."""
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
