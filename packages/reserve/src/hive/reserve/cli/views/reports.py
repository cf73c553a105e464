"""Prints a usage report as a table, as CSV or as JSON."""

import csv
import io
import sys
from collections.abc import Sequence

from hive.core import escape_csv_cell, format_money, format_time
from hive.core.cli import note, print_json, print_table
from hive.reserve.api.documents import for_cli
from hive.reserve.api.documents.reports import report_document
from hive.reserve.cli.session import note_if_unwatched
from hive.reserve.domain.reports import FIGURES, Report, ReportPart, UsageRow


def print_as_json(report: Report) -> None:
    """Print the report as one JSON document, with its totals and its parts."""
    print_json(for_cli(report_document(report)))


def print_as_csv(report: Report) -> None:
    """Print the report as CSV. A split report has the rows of each part, and no totals."""
    text, edges = io.StringIO(), ("start", "end") if report.parts else ()
    # Text is quoted, so that a spreadsheet that splits at semicolons finds no cell in a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*edges, report.by, "simulated", *_NUMBERS])
    for part in _periods(report):
        times = [getattr(part, edge).astimezone().isoformat(timespec="seconds") for edge in edges]
        for row in part.rows:
            simulated = "yes" if row.simulated else "no"
            writer.writerow(
                [*times, escape_csv_cell(row.name or ""), simulated, *_numbers(row).values()]
            )
    sys.stdout.buffer.write(text.getvalue().encode())


def print_as_table(report: Report) -> None:
    """Print the report as a table, followed by the period that it covers."""
    if report.rows:
        _print_rows(report)
    summary = "GPU-hours" if report.rows else "Nothing was booked or used"
    note(f"{summary} from {format_time(report.start)} until {format_time(report.end)}.")
    note_if_unwatched()


_NUMBERS = (*(f"{name}_gpu_hours" for name in FIGURES), "idle_cost", "free_gpu_hours")


def _numbers(row: UsageRow) -> dict[str, float | None]:
    values = (*row.figures().values(), row.idle_cost, round(row.free, 6))
    return dict(zip(_NUMBERS, values, strict=True))


def _periods(report: Report) -> Sequence[Report | ReportPart]:
    return report.parts or [report]


def _print_rows(report: Report) -> None:
    hours = (*FIGURES, "free") if report.by == "node" else FIGURES
    rows = [(part, row) for part in _periods(report) for row in part.rows]
    has_cost = any(row.idle_cost is not None for _, row in rows)

    def cells(part: Report | ReportPart, row: UsageRow) -> list[str | None]:
        cost = None if row.idle_cost is None else format_money(row.idle_cost)
        return [
            *([f"{part.start.astimezone():%Y-%m-%d}"] if report.parts else []),
            _name(row, report),
            *(f"{getattr(row, name):,.1f}" for name in hours),
            *([cost] if has_cost else []),
        ]

    figures = [*map(str.upper, hours), *(["IDLE COST"] if has_cost else [])]
    columns = [*(["FROM"] if report.parts else []), report.by.upper(), *figures]
    print_table(columns, [cells(*row) for row in rows], right=figures)


def _name(row: UsageRow, report: Report) -> str:
    name = row.name or ("(no group)" if report.by == "group" else "(unknown)")
    return f"{name} (simulated)" if row.simulated else name
