"""A report as CSV files, one for each of its tables."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from hive.core import atomic_write, escape_csv_cell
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
from hive.profiler.analysis.wording import ACTIVITIES


class _Sheet(NamedTuple):
    columns: Sequence[str]
    rows: Iterable[Sequence[object]]


def write_csv(report: Report, folder: str | PathLike[str]) -> tuple[Path, ...]:
    """Write every table, even an empty one, so that none is left from an earlier report."""
    sheets = {Path(folder, f"{name}.csv"): sheet for name, sheet in _sheets(report).items()}
    with ExitStack() as drafts:
        for path, sheet in sheets.items():
            _write(sheet, drafts.enter_context(atomic_write(path)))
    return tuple(sheets)


def _sheets(report: Report) -> dict[str, _Sheet]:
    return {
        "findings": _plain(Finding, report.findings),
        "devices": _with_activities(DeviceTotals, report.devices, "idle_activities", "idle_"),
        "hosts": _with_activities(HostTotals, report.hosts, "activities", ""),
        "steps": _plain(Step, report.steps),
        "ranks": _ranks(report.ranks),
        "device_ops": _plain(OpTotals, report.top_ops if report.devices else ()),
        "host_ops": _plain(OpTotals, report.host_ops),
        "idle_ops": _plain(OpTotals, report.idle_ops),
        "memory": _plain(PeakMemory, report.memory),
        "warnings": _Sheet(["warning"], ([warning] for warning in report.warnings)),
    }


def _plain(kind: type[Any], records: Iterable[object], *, without: str = "") -> _Sheet:
    columns = [field.name for field in fields(kind) if field.name != without]
    return _Sheet(columns, ([getattr(one, name, None) for name in columns] for one in records))


def _with_activities(kind: type[Any], records: Sequence[object], field: str, prefix: str) -> _Sheet:
    times = (_by_activity(getattr(record, field)) for record in records)
    activities = _Sheet([f"{prefix}{name}_us" for name in ACTIVITIES], times)
    return _side_by_side(_plain(kind, records, without=field), activities)


def _by_activity(activities: Iterable[Activity]) -> list[float]:
    times = {activity.name: activity.time_us for activity in activities}
    return [times.get(name, 0.0) for name in ACTIVITIES]


def _ranks(ranks: Sequence[RankTotals]) -> _Sheet:
    steps = _plain(StepTimes, (rank.steps for rank in ranks))
    steps = steps._replace(columns=[f"step_{name}" for name in steps.columns])
    return _side_by_side(_plain(RankTotals, ranks, without="steps"), steps)


def _side_by_side(left: _Sheet, right: _Sheet) -> _Sheet:
    rows = ([*ours, *theirs] for ours, theirs in zip(left.rows, right.rows, strict=True))
    return _Sheet([*left.columns, *right.columns], rows)


def _write(sheet: _Sheet, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(sheet.columns)
        writer.writerows(map(_cells, sheet.rows))


def _cells(row: Iterable[object]) -> Iterator[object]:
    for value in row:
        if isinstance(value, tuple):
            yield escape_csv_cell("\n".join(str(part) for part in value if part is not None))
        elif isinstance(value, bool):
            yield str(value).lower()
        else:
            yield escape_csv_cell(str(value)) if isinstance(value, str | Path) else value
