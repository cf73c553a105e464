"""Bare `hive reserve`, once or kept live."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from hive.core import HiveError
from hive.core.cli import note, print_json, print_line, progress, unwind_on_signals, warn
from hive.reserve.cli import documents, wording
from hive.reserve.cli.drawing.canvas import Room, fitted, for_output, plain, print_lines
from hive.reserve.cli.drawing.screen import draw_screen, faults
from hive.reserve.cli.session import opened, say_no_gpus
from hive.reserve.domain.requests import Overview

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
        return calendar.overview(user, on=self.on, exclude=self.exclude)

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
        lines = draw_screen(overview, user, Room.of_output(rows=ROWS, unfolded=self.unfolded))
        if lines:
            print_lines([*lines, Text()])
        print_line(wording.calendar_name(calendar.name()))
        for fault in faults(overview):
            warn(fault)
        if not overview.gpus:
            say_no_gpus()
        elif not overview.bookings:
            note(wording.NO_BOOKINGS)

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
        lines = draw_screen(self._overview, user, Room(width, rows))
        while len(lines) > height and 1 < rows <= height:
            rows = max(rows - (len(lines) - height), 1)
            lines = draw_screen(self._overview, user, Room(width, rows))
        if len(lines) > height:
            return [*lines[: height - 1], plain(f"{len(lines) - height + 1} more lines", "dim")]
        return lines or [plain("No GPU was found.")]

    def _footer(self) -> list[Text]:
        lines = [plain(fault, "red") for fault in faults(self._overview)]
        read_at = f"{self._overview.as_of.astimezone():%H:%M:%S}"
        if self._error:
            lines.append(plain(f"Stale since {read_at}: {self._error.one_line}", "bold red"))
        first, *rest = wording.calendar_name(opened()[0].name()).split("\n")
        return lines + [plain(line, "dim") for line in (f"{read_at}  {first}", *rest)]
