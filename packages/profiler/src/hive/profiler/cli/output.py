"""What the commands print."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

from hive.core.cli import note, print_json, print_line, warn

if TYPE_CHECKING:
    from hive.profiler import Capture
    from hive.profiler.monitoring import Reading

_READING = "{:8}  {:>12}  {:>11}  {:>4}  {}"


def capture_document(capture: Capture) -> dict[str, object]:
    missing = [{"source": source, "error": why} for source, why in capture.missing.items()]
    return {**asdict(capture), "missing": missing}


def show_capture(capture: Capture, *, as_json: bool) -> None:
    if as_json:
        print_json(capture_document(capture))
    else:
        for file in capture.files:
            print_line(str(file))
    show_next_step(capture)


def show_next_step(capture: Capture) -> None:
    for source, why in capture.missing.items():
        warn(why if source in why else f"{source}: {why}")
    for warning in capture.warnings:
        warn(warning)
    if capture.interrupted:
        note("The capture was ended early.")
    note(f"Next: hive profile report {shlex.quote(str(capture.folder))}")


def show_readings(rounds: Iterable[list[Reading]], *, as_json: bool) -> None:
    """Rows come one by one, so the columns have fixed widths and the source comes last."""
    with suppress(KeyboardInterrupt):
        for number, readings in enumerate(rounds):
            if not (number or as_json):
                print_line(_READING.format("TIME", "STEP", "DEVICE IDLE", "RANK", "SOURCE"))
            for reading in readings:
                if as_json:
                    print_json(asdict(reading), one_line=True)
                else:
                    print_line(_reading_row(reading))


def _reading_row(reading: Reading) -> str:
    known = reading.step_ms is not None or reading.idle_pct is not None
    remark = reading.error or (None if known else reading.text)
    return _READING.format(
        f"{reading.time:%H:%M:%S}",
        "-" if reading.step_ms is None else f"{reading.step_ms:,.1f} ms",
        "-" if reading.idle_pct is None else f"{reading.idle_pct:.1f}%",
        "-" if reading.rank is None else reading.rank,
        " ".join(f"{reading.source} {remark or ''}".split()),
    )
