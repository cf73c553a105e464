"""Lays out a report or a comparison for the terminal, as paragraphs and tables."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hive.core import format_size, shorten
from hive.profiler.analysis.comparison import Change, Comparison
from hive.profiler.analysis.labels import ACTIVITY_LABELS, format_time_us
from hive.profiler.analysis.results import Activity, DeviceTotals, OpTotals, PeakMemory, Report
from hive.profiler.analysis.summary import sum_activities

_TEXT_COLUMNS = {"DEVICE", "FILE", "NAME", "THE HOST WAS", "TIME SPENT"}
_MAX_IDLE_OPS = 5


def report_lines(report: Report, width: int) -> Iterator[str]:
    """Yield the findings and the summary, wrapped to `width` columns."""
    yield "Findings"
    if not report.ranks:
        yield "None, since nothing that takes time was recorded."
    elif not report.findings:
        yield "None of the known faults costs much here."
    for number, finding in enumerate(report.findings, 1):
        stake = f"{format_time_us(finding.at_stake_us)} at stake ({finding.at_stake_pct:.0f}%)"
        yield from [""] * (number > 1)
        yield f"{number}. {finding.code}: {stake}"
        yield _paragraph(" ".join([finding.message, *finding.evidence]), "   ", width)
        yield "   Try:"
        yield from (_paragraph(advice, "   - ", width) for advice in finding.advice)
    if report.summary:
        yield from ["", _paragraph(report.summary, "", width)]


def comparison_lines(comparison: Comparison, width: int) -> Iterator[str]:
    """Yield the summary and the findings that appeared or went, wrapped to `width` columns."""
    yield _paragraph(comparison.summary, "", width)
    for label, findings in ("New", comparison.new_findings), ("Gone", comparison.gone_findings):
        for finding in findings:
            text = f"{finding.code} ({finding.at_stake_pct:.0f}%). {finding.message}"
            yield _paragraph(text, f"{label}: ", width)


def _paragraph(text: str, prefix: str, width: int) -> str:
    return textwrap.fill(
        text,
        width,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_on_hyphens=False,
        break_long_words=False,
    )


class Table(NamedTuple):
    """A titled table whose cells are ready to print."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    @property
    def numeric_columns(self) -> list[str]:
        """The columns that hold numbers, which are aligned to the right."""
        return [name for name in self.columns if name not in _TEXT_COLUMNS]


def report_tables(report: Report) -> Iterator[Table]:
    """Return the report's tables, leaving out the empty ones."""
    host = "Sampled functions" if report.sampled else "Host ops"
    tables = [
        _steps(report),
        _ranks(report),
        _devices(report.devices),
        _activities(report),
        _ops(f"{host} while every device was idle", report.idle_ops[:_MAX_IDLE_OPS]),
        _ops(f"{'Device ops' if report.devices else host} by total time", report.top_ops),
        _ops(f"{host} by self time", report.host_ops),
        _memory(report.memory),
    ]
    return (table for table in tables if table.rows)


def comparison_tables(comparison: Comparison) -> Iterator[Table]:
    """Return the comparison's tables, leaving out the empty ones."""
    unit = ", for each step" if comparison.per_step else ""
    tables = [
        _changes(f"Devices{unit}", "TIME SPENT", comparison.devices),
        _changes(f"The host{unit}", "THE HOST WAS", comparison.activities, ACTIVITY_LABELS),
        _changes(f"Device ops{unit}", "NAME", comparison.device_ops),
        _changes(f"Host ops by self time{unit}", "NAME", comparison.host_ops),
    ]
    return (table for table in tables if table.rows)


def _steps(report: Report) -> Table:
    rows = []
    for rank in report.ranks:
        if steps := rank.steps:
            times = (steps.min_us, steps.median_us, steps.p95_us, steps.max_us, steps.stdev_us)
            rows.append([rank.rank, steps.count, *map(format_time_us, times)])
    return Table("Steps", ["RANK", "COUNT", "SHORTEST", "MEDIAN", "P95", "LONGEST", "STDEV"], rows)


def _ranks(report: Report) -> Table:
    files = {device.rank: device.file.name for device in report.devices}
    files |= {host.rank: host.file.name for host in report.hosts}
    rows = [
        [
            rank.rank,
            format_time_us(rank.own_us),
            format_time_us(rank.waiting_us),
            files.get(rank.rank),
        ]
        for rank in report.ranks
    ]
    unit = ", in a median step" if all(rank.steps for rank in report.ranks) else ""
    title = f"Ranks{unit}: the slowest is {report.slowest_rank}"
    return Table(
        title,
        ["RANK", "OWN TIME", "EXPOSED COMMUNICATION", "FILE"],
        [] if report.slowest_rank is None else rows,
    )


def _devices(devices: Sequence[DeviceTotals]) -> Table:
    columns = ["RANK", "DEVICE", "SPAN", "COMPUTE", "COMMUNICATION", "COPIES", "IDLE", "OVERLAP"]
    rows = [_device_row(device) for device in devices]
    if len({(device.rank, device.name) for device in devices}) < len(devices):
        columns.append("FILE")
        rows = [[*row, device.file] for row, device in zip(rows, devices, strict=True)]
    return Table("Devices", columns, rows)


def _device_row(device: DeviceTotals) -> list[object]:
    parts = (device.compute_us, device.comm_us, device.copy_us, device.idle_us)
    shares = (f"{format_time_us(part)} ({part / (device.span_us or 1):.0%})" for part in parts)
    overlap = None if device.overlap_pct is None else f"{device.overlap_pct:.0f}%"
    return [device.rank, shorten(device.name), format_time_us(device.span_us), *shares, overlap]


def _activities(report: Report) -> Table:
    if report.devices:
        return _activity_table(
            "Idle time of the devices", [d.idle_activities for d in report.devices]
        )
    return _activity_table("Time of the host", [host.activities for host in report.hosts])


def _activity_table(title: str, groups: Sequence[Sequence[Activity]]) -> Table:
    times = sum_activities(groups)
    whole = sum(time for _, time in times)
    rows = [
        [format_time_us(time), f"{time / whole:.0%}", ACTIVITY_LABELS[name]] for name, time in times
    ]
    return Table(
        f"{title}, summed" if groups[1:] else title, ["TIME", "SHARE", "THE HOST WAS"], rows
    )


def _ops(title: str, ops: Sequence[OpTotals]) -> Table:
    rows = [
        [format_time_us(op.total_us), format_time_us(op.self_us), op.calls, shorten(op.name)]
        for op in ops
    ]
    if all(op.calls is None for op in ops):
        return Table(title, ["TOTAL", "SELF", "NAME"], [[*row[:2], row[3]] for row in rows])
    return Table(title, ["TOTAL", "SELF", "CALLS", "NAME"], rows)


def _memory(peaks: Sequence[PeakMemory]) -> Table:
    rows = [
        [
            peak.rank,
            shorten(peak.device),
            f"{'+' if peak.growth_only else ''}{format_size(peak.allocated_bytes)}",
            peak.reserved_bytes and format_size(peak.reserved_bytes),
        ]
        for peak in peaks
    ]
    note = " (+ is growth during the recording)" if any(p.growth_only for p in peaks) else ""
    return Table(f"Peak memory{note}", ["RANK", "DEVICE", "ALLOCATED", "RESERVED"], rows)


def _changes(
    title: str, subject: str, changes: Sequence[Change], labels: Mapping[str, str] = {}
) -> Table:
    rows = [
        [
            format_time_us(change.before_us),
            format_time_us(change.after_us),
            f"{'+' if change.change_us > 0 else ''}{format_time_us(change.change_us)}",
            "new" if change.change_pct is None else f"{change.change_pct:+.0f}%",
            labels.get(change.name) or shorten(change.name),
        ]
        for change in changes
    ]
    return Table(title, ["BEFORE", "AFTER", "CHANGE", "BY", subject], rows)
