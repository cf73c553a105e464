"""Prints the results of captures and the monitor's readings."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

from hive.core.cli import note, print_json, print_line, warn

if TYPE_CHECKING:
    from hive.profiler import Capture
    from hive.profiler.monitor import Reading

_READING_ROW = "{:8}  {:>12}  {:>11}  {:>4}  {}"


def capture_document(capture: Capture) -> dict[str, object]:
    """Return a capture's result as `--json` prints it."""
    missing = [{"source": source, "error": reason} for source, reason in capture.missing.items()]
    return {**asdict(capture), "missing": missing}


def show_capture(capture: Capture, *, as_json: bool) -> None:
    """Print the trace files or the JSON document, and then the warnings and next step."""
    if as_json:
        print_json(capture_document(capture))
    else:
        for file in capture.files:
            print_line(str(file))
    show_next_step(capture)


def show_next_step(capture: Capture) -> None:
    """Print a capture's warnings, and the command that reports on it."""
    for source, reason in capture.missing.items():
        warn(reason if source in reason else f"{source}: {reason}")
    for warning in capture.warnings:
        warn(warning)
    if capture.interrupted:
        note("The capture was ended early.")
    note(f"Next: hive profile report {shlex.quote(str(capture.folder))}")


def show_readings(rounds: Iterable[list[Reading]], *, as_json: bool) -> None:
    """Print each reading as it arrives, until Ctrl-C.

    Later rows are not known yet, so the columns have fixed widths and the source comes last.
    """
    with suppress(KeyboardInterrupt):
        for number, readings in enumerate(rounds):
            if not (number or as_json):
                print_line(_READING_ROW.format("TIME", "STEP", "DEVICE IDLE", "RANK", "SOURCE"))
            for reading in readings:
                if as_json:
                    print_json(asdict(reading), one_line=True)
                else:
                    print_line(_reading_row(reading))


def _reading_row(reading: Reading) -> str:
    known = reading.step_ms is not None or reading.idle_pct is not None
    detail = reading.error or (None if known else reading.text)
    return _READING_ROW.format(
        f"{reading.time:%H:%M:%S}",
        "-" if reading.step_ms is None else f"{reading.step_ms:,.1f} ms",
        "-" if reading.idle_pct is None else f"{reading.idle_pct:.1f}%",
        "-" if reading.rank is None else reading.rank,
        " ".join(f"{reading.source} {detail or ''}".split()),
    )
