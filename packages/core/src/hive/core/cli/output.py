"""Results go to stdout, and everything else to stderr. A user's text is never markup."""

import itertools
import logging
import math
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Literal

from hive.core.errors import HiveError
from hive.core.terminal import asking, is_raw

PROGRESS_DELAY_S = 1.0

_ERASE_LINE = "\x1b[K"
_spinning = threading.Event()

# Control characters drive a terminal, the bidirectional ones reorder it, surrogates cannot encode.
_UNPRINTABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Show whatever would act on a terminal as its escape sequence."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def print_line(text: str = "") -> None:
    """Print a result."""
    _write(text, error=False)


def note(text: str) -> None:
    """Print a hint or a remark, which a pipe should not get. Losing it fails no command."""
    with suppress(OSError):
        _write(text, error=True)


def warn(text: str) -> None:
    note(f"Warning: {text}")


def _write(text: str, *, error: bool) -> None:
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    line = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    line = f"{_ERASE_LINE if _spinning.is_set() and stream.isatty() else ''}{line}\n"
    stream.write(f"\n{line}".replace("\n", "\r\n") if is_raw.is_set() else line)
    stream.flush()


def print_json(document: object, *, one_line: bool = False) -> None:
    """Print one JSON document. Times become ISO 8601, paths text, and NaN or infinity null."""
    import json

    def plain(value: object) -> object:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, datetime):
            return value.astimezone().isoformat(timespec="seconds")
        return value

    print_line(json.dumps(plain(document), indent=None if one_line else 2, default=os.fspath))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()
) -> None:
    """Print aligned columns, with `-` for None. Those named in `right` hold numbers.

    On a terminal long cells wrap; in a pipe each row stays one line.
    """
    body = [[_cell(value) for value in row] for row in rows]
    if not sys.stdout.isatty():
        _print_aligned([list(map(_cell, columns)), *body], [column in right for column in columns])
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        justify: Literal["left", "right"] = "right" if column in right else "left"
        table.add_column(Text(_cell(column)), justify=justify, overflow="fold")
    for row in body:
        table.add_row(*map(Text, row))
    Console().print(table)


def _cell(value: object) -> str:
    return "-" if value is None else printable(re.sub("[\n\t]+", " ", str(value)))


def _print_aligned(rows: list[list[str]], to_right: list[bool]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if right else str.ljust for right in to_right]
    lines = (zip(pads, row, widths, strict=True) for row in rows)
    print_line("\n".join("  ".join(pad(c, w) for pad, c, w in line).rstrip() for line in lines))


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Say what is going on, once it has taken a second. The block gets a function to update it."""
    finished = threading.Event()

    def update(text: str) -> None:
        nonlocal message
        message = text

    def show() -> None:
        with suppress(OSError):  # The terminal may have been closed.
            spin()

    def spin() -> None:
        if finished.wait(PROGRESS_DELAY_S):
            return
        if not sys.stderr.isatty():
            note(f"{message}...")
            return
        _spinning.set()
        for frame in itertools.cycle("|/-\\"):
            line = printable(f"{frame} {message}")[: shutil.get_terminal_size().columns - 1]
            if not asking.is_set():
                sys.stderr.write(f"{_ERASE_LINE}{line}\r")
            if finished.wait(0.1):
                break
        _spinning.clear()
        sys.stderr.write(_ERASE_LINE)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield update
    finally:
        finished.set()
        thread.join()
        with suppress(OSError):
            sys.stderr.flush()


def print_error(error: HiveError, *, as_json: bool, traceback_of: BaseException | None) -> None:
    if traceback_of:
        import traceback

        note("".join(traceback.format_exception(traceback_of)))
    note(f"Error: {error}")
    if as_json:
        print_json({"error": {"code": error.code, "message": str(error)}})


class WarningHandler(logging.Handler):
    """Shows what the library logs, since it never prints."""

    def __init__(self, *, tracebacks: bool) -> None:
        super().__init__(logging.WARNING)
        self._tracebacks = tracebacks

    def emit(self, record: logging.LogRecord) -> None:
        warn(self.format(record) if self._tracebacks else record.getMessage())
