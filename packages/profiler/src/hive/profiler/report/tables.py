"""A report as tables of text."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hive.profiler.analysis.totals import DeviceTotals, OpTotals, Report, Step

_NAME_WIDTH = 100


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    @property
    def numbers(self) -> list[str]:
        return [name for name in self.columns if name not in ("Device", "File", "Name")]


def tables_of(report: Report) -> Iterator[Table]:
    host = "Sampled functions" if report.sampled else "Host ops"
    if report.devices:
        yield _devices(report.devices)
    if report.steps:
        yield _steps(report.steps)
    if report.top_ops:
        yield _ops(f"{'Device ops' if report.devices else host} by total time", report.top_ops)
    if report.host_ops:
        yield _ops(f"{host} by self time", report.host_ops)


def _devices(devices: Sequence[DeviceTotals]) -> Table:
    columns = ["Rank", "Device", "Span", "Compute", "Communication", "Copies", "Idle", "Overlap"]
    rows = [_device_row(device) for device in devices]
    if len({(device.rank, device.name) for device in devices}) < len(devices):
        columns.append("File")
        rows = [[*row, device.file] for row, device in zip(rows, devices, strict=True)]
    return Table("Devices", columns, rows)


def _device_row(device: DeviceTotals) -> list[object]:
    parts = (device.compute_us, device.comm_us, device.copy_us, device.idle_us)
    shares = (f"{_time(part)} ({part / (device.span_us or 1):.0%})" for part in parts)
    overlap = None if device.overlap_pct is None else f"{device.overlap_pct:.0f}%"
    return [device.rank, device.name, _time(device.span_us), *shares, overlap]


def _steps(steps: Sequence[Step]) -> Table:
    by_rank: dict[int | None, list[float]] = {}
    for step in steps:
        by_rank.setdefault(step.rank, []).append(step.duration_us)
    rows = [
        [rank, len(times), *(_time(pick(times)) for pick in (min, statistics.median, max))]
        for rank, times in by_rank.items()
    ]
    return Table("Steps", ["Rank", "Count", "Shortest", "Median", "Longest"], rows)


def _ops(title: str, ops: Sequence[OpTotals]) -> Table:
    rows = [[_time(op.total_us), _time(op.self_us), op.calls, _short(op.name)] for op in ops]
    if all(op.calls is None for op in ops):
        return Table(title, ["Total", "Self", "Name"], [[*row[:2], row[3]] for row in rows])
    return Table(title, ["Total", "Self", "Calls", "Name"], rows)


def _short(name: str) -> str:
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 3]}..."


def _time(microseconds: float) -> str:
    if microseconds >= 1e6:
        return f"{microseconds / 1e6:.2f} s"
    return f"{microseconds / 1e3:.1f} ms" if microseconds >= 1e3 else f"{microseconds:.0f} us"
