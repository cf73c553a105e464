"""The commands that read traces. Each imports what it needs when it runs."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hive.core import InputError
from hive.core.cli import Json, new_app, note, print_json, print_line, print_table, progress, warn

if TYPE_CHECKING:
    from hive.profiler import Profile, Report
    from hive.profiler.report.text import Table

commands = new_app()

Top = Annotated[
    int, typer.Option(metavar="COUNT", min=1, help="Maximum number of ops in each table.")
]

_MAX_TEXT_WIDTH = 100


@commands.command()
def report(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Trace files or folders, or their URLs.")
    ],
    top: Top = 15,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page with charts and a timeline.")
    ] = None,
    perfetto: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write trace JSON that Perfetto opens.")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the tables as CSV, with every op.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say why a run is slow, from PyTorch, JAX, TensorFlow or sampled traces.

    Example: hive profile report runs --html report.html
    """
    _disable_blas_threads()
    from hive import profiler
    from hive.profiler.report.text import report_lines, report_tables

    with progress("Reading") as update:
        profile = profiler.read(*paths)
        _refuse_to_overwrite(profile, html, perfetto)
        update("Analyzing")
        result = profiler.analyze(profile, top=None if html or csv else top)
        update("Writing")
        written, export_warnings = _export(profile, result, html, perfetto, csv)
    lists = {ops: getattr(result, ops)[:top] for ops in ("top_ops", "host_ops", "idle_ops")}
    result = replace(result, **lists)
    warnings = [*result.warnings, *export_warnings]
    if as_json:
        print_json({**asdict(result), "warnings": warnings, "written": written})
        return
    _show(report_lines(result, _width()), report_tables(result), warnings)
    for file in written:
        note(f"Wrote {file}")


@commands.command()
def diff(
    before: Annotated[
        str, typer.Argument(metavar="TRACE_A", help="The earlier trace, or its folder.")
    ],
    after: Annotated[
        str, typer.Argument(metavar="TRACE_B", help="The later trace, or its folder.")
    ],
    fail_over: Annotated[
        str | None,
        typer.Option(
            metavar="N%", help="Exit with status 1 if the median step grew by more than this."
        ),
    ] = None,
    top: Top = 10,
    as_json: Json = False,
) -> None:
    """Show what changed from one trace to another.

    Example: hive profile diff runs/main runs/branch --fail-over 5%
    """
    _disable_blas_threads()
    from hive import profiler
    from hive.profiler.report.text import comparison_lines, comparison_tables

    limit = None if fail_over is None else _percentage(fail_over)
    with progress("Comparing"):
        result = profiler.compare(profiler.read(before), profiler.read(after), top=top)
    overall = result.overall
    failed = limit is not None and overall.after_us * 100 > overall.before_us * (100 + limit)
    if as_json:
        print_json({**asdict(result), "fail_over_pct": limit, "failed": failed})
    else:
        _show(comparison_lines(result, _width()), comparison_tables(result), result.warnings)
    if failed:
        note(f"Failed: the {overall.name} is more than {limit:g}% longer.")
        raise typer.Exit(1)


def _disable_blas_threads() -> None:
    """Stop NumPy from starting a BLAS thread for each core, which would spin for nothing."""
    if "numpy" not in sys.modules:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _percentage(text: str) -> float:
    # The sign is required, since 0.05 could mean 5% or a twentieth of one.
    if not re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*%\s*", text):
        raise InputError(f"'{text}' is not a percentage.", remedy="Give one such as 5% or 0.5%.")
    return float(text.replace("%", ""))


def _refuse_to_overwrite(profile: Profile, *outputs: Path | None) -> None:
    traces = {trace.file.resolve() for trace in profile.traces}
    for output in outputs:
        if output and output.resolve() in traces:
            raise InputError(f"{output} is one of the traces.", remedy="Write to another file.")


def _export(
    profile: Profile, result: Report, html: Path | None, perfetto: Path | None, csv: Path | None
) -> tuple[list[Path], tuple[str, ...]]:
    """Write the requested exports, and return their files and warnings."""
    from hive import profiler

    written = [file for file in (html, perfetto) if file]
    if html:
        profiler.write_html(profile, result, html)
    if csv:
        written += profiler.write_csv(result, csv)
    return written, profiler.write_perfetto(profile, perfetto) if perfetto else ()


def _width() -> int:
    return min(shutil.get_terminal_size((_MAX_TEXT_WIDTH, 0)).columns, _MAX_TEXT_WIDTH)


def _show(lines: Iterable[str], tables: Iterable[Table], warnings: Iterable[str]) -> None:
    for line in lines:
        print_line(line)
    for table in tables:
        print_line(f"\n{table.title}")
        print_table(table.columns, table.rows, right=table.numeric_columns)
    for warning in warnings:
        warn(warning)
