"""Prints results to stdout, and everything else to stderr. A user's text is never markup."""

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
from hive.core.terminal import is_prompting, is_raw

PROGRESS_DELAY_S = 1.0

_ERASE_LINE = "\x1b[K"
_spinning = threading.Event()

# Control characters drive a terminal, bidirectional marks reorder its text, and surrogates cannot
# be encoded.
_UNPRINTABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Make text safe to show on a terminal.

    Args:
        text: Text that may come from a user or a node.

    Returns:
        The text, with each control character other than tab and newline as an escape sequence.
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def print_line(text: str = "") -> None:
    """Print a result to stdout, with control characters escaped.

    Args:
        text: The text, to which a newline is added.
    """
    _write(text, error=False)


def note(text: str) -> None:
    """Print a hint or remark to stderr, so that it stays out of a pipe.

    Args:
        text: The text. If it cannot be written, the command does not fail.
    """
    with suppress(OSError):
        _write(text, error=True)


def warn(text: str) -> None:
    """Print a warning to stderr.

    Args:
        text: The text that follows "Warning: ".
    """
    note(f"Warning: {text}")


def _write(text: str, *, error: bool) -> None:
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    line = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    line = f"{_ERASE_LINE if _spinning.is_set() and stream.isatty() else ''}{line}\n"
    stream.write(f"\n{line}".replace("\n", "\r\n") if is_raw.is_set() else line)
    stream.flush()


def print_json(document: object, *, one_line: bool = False) -> None:
    """Print one JSON document to stdout.

    Args:
        document: The value. Times become ISO 8601, paths become text, and NaN and infinity become
            null.
        one_line: Whether to print it on one line, instead of indented.
    """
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
    """Print rows in aligned columns to stdout.

    On a terminal, long cells wrap. In a pipe, each row stays on one line.

    Args:
        columns: The column headings.
        rows: The cells of each row. None is shown as `-`.
        right: The headings of the columns to align right, such as those with numbers.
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
    """Show a spinner on stderr once the block has taken a second.

    Without a terminal, the message is printed once instead.

    Args:
        message: What is being done.

    Yields:
        A function that replaces the message.
    """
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
            if not is_prompting.is_set():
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
    """Print an error to stderr and, with `as_json`, also as a JSON document to stdout."""
    if traceback_of:
        import traceback

        note("".join(traceback.format_exception(traceback_of)))
    note(f"Error: {error}")
    if as_json:
        print_json({"error": {"code": error.code, "message": str(error)}})


class WarningHandler(logging.Handler):
    """Prints the library's log records as warnings, since the library itself never prints."""

    def __init__(self, *, tracebacks: bool) -> None:
        super().__init__(logging.WARNING)
        self._tracebacks = tracebacks

    def emit(self, record: logging.LogRecord) -> None:
        """Print one record, with its traceback if tracebacks are enabled."""
        warn(self.format(record) if self._tracebacks else record.getMessage())
