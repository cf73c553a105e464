"""Exports a report as CSV files, one for each of its tables."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from hive.core import atomic_write, escape_csv_cell
from hive.profiler.analysis.labels import ACTIVITY_LABELS
from hive.profiler.analysis.results import (
    Activity,
    DeviceTotals,
    Finding,
    HostTotals,
    OpTotals,
    PeakMemory,
    RankTotals,
    Report,
    Step,
    StepTimes,
)


class _CsvTable(NamedTuple):
    columns: Sequence[str]
    rows: Iterable[Sequence[object]]


def write_csv(report: Report, folder: str | PathLike[str]) -> tuple[Path, ...]:
    """Write each table of a report to a CSV file.

    Empty tables are written too, so that no file is left over from an earlier report.

    Args:
        report: The report, as `analyze` returns it.
        folder: The folder to write in. It is created if it does not exist.

    Returns:
        The files that were written.

    Raises:
        HiveError: A file cannot be written.
    """
    tables = {Path(folder, f"{name}.csv"): table for name, table in _tables(report).items()}
    with ExitStack() as drafts:
        for path, table in tables.items():
            _write(table, drafts.enter_context(atomic_write(path)))
    return tuple(tables)


def _tables(report: Report) -> dict[str, _CsvTable]:
    return {
        "findings": _from_records(Finding, report.findings),
        "devices": _with_activities(DeviceTotals, report.devices, "idle_activities", "idle_"),
        "hosts": _with_activities(HostTotals, report.hosts, "activities", ""),
        "steps": _from_records(Step, report.steps),
        "ranks": _ranks(report.ranks),
        "device_ops": _from_records(OpTotals, report.top_ops if report.devices else ()),
        "host_ops": _from_records(OpTotals, report.host_ops),
        "idle_ops": _from_records(OpTotals, report.idle_ops),
        "memory": _from_records(PeakMemory, report.memory),
        "warnings": _CsvTable(["warning"], ([warning] for warning in report.warnings)),
    }


def _from_records(
    record_class: type[Any], records: Iterable[object], *, without: str = ""
) -> _CsvTable:
    columns = [field.name for field in fields(record_class) if field.name != without]
    return _CsvTable(
        columns, ([getattr(record, name, None) for name in columns] for record in records)
    )


def _with_activities(
    record_class: type[Any], records: Sequence[object], field: str, prefix: str
) -> _CsvTable:
    times = (_by_activity(getattr(record, field)) for record in records)
    activities = _CsvTable([f"{prefix}{name}_us" for name in ACTIVITY_LABELS], times)
    return _side_by_side(_from_records(record_class, records, without=field), activities)


def _by_activity(activities: Iterable[Activity]) -> list[float]:
    times = {activity.name: activity.time_us for activity in activities}
    return [times.get(name, 0.0) for name in ACTIVITY_LABELS]


def _ranks(ranks: Sequence[RankTotals]) -> _CsvTable:
    steps = _from_records(StepTimes, (rank.steps for rank in ranks))
    steps = steps._replace(columns=[f"step_{name}" for name in steps.columns])
    return _side_by_side(_from_records(RankTotals, ranks, without="steps"), steps)


def _side_by_side(left: _CsvTable, right: _CsvTable) -> _CsvTable:
    rows = (
        [*left_row, *right_row] for left_row, right_row in zip(left.rows, right.rows, strict=True)
    )
    return _CsvTable([*left.columns, *right.columns], rows)


def _write(table: _CsvTable, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(table.columns)
        writer.writerows(map(_cells, table.rows))


def _cells(row: Iterable[object]) -> Iterator[object]:
    for value in row:
        if isinstance(value, tuple):
            yield escape_csv_cell("\n".join(str(part) for part in value if part is not None))
        elif isinstance(value, bool):
            yield str(value).lower()
        else:
            yield escape_csv_cell(str(value)) if isinstance(value, str | Path) else value
