"""The header of the page: what was recorded, and the main figures."""

import statistics
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from hive.core import format_size, plural
from hive.profiler.analysis.labels import format_time_us
from hive.profiler.analysis.results import Report
from hive.profiler.report.alignment import AlignedProfile
from hive.profiler.report.page.filters import display_text, format_percent

# A time outside these years is not Unix time. It counts from boot or from the recording's start.
_UNIX_NS = range(1_400_000_000 * 10**9, 4_000_000_000 * 10**9)


class Header(NamedTuple):
    """The page's title, the facts under it, and the labelled figures beside it."""

    title: str
    facts: list[str]
    figures: list[tuple[str, str]]


def make_header(report: Report, aligned: AlignedProfile) -> Header:
    """Collect the title, facts and main figures of a report."""
    files = [recording.trace.file.name for recording in aligned.recordings]
    title = display_text(files[0], 150) if files else "No trace"
    if len(files) > 1:
        title += f" and {plural(len(files) - 1, 'other file')}"
    return Header(title, list(_facts(report, aligned)), list(_figures(report)))


def _facts(report: Report, aligned: AlignedProfile) -> Iterator[str]:
    origins = [
        recording.trace.origin_ns
        for recording in aligned.recordings
        if recording.trace.origin_ns in _UNIX_NS
    ]
    if origins:
        yield f"{datetime.fromtimestamp(min(origins) // 10**9, UTC):%Y-%m-%d %H:%M} UTC"
    if aligned.events:
        yield f"{format_time_us(aligned.length_ns / 1000)} recorded"
    if len(report.ranks) > 1:
        yield plural(len(report.ranks), "rank")
    if report.devices:
        yield plural(len(report.devices), "device")
    elif aligned.events:
        yield "no device activity"
    yield "estimated from stack samples" if report.sampled else plural(aligned.events, "event")


def _figures(report: Report) -> Iterator[tuple[str, str]]:
    if report.steps:
        median = statistics.median(step.duration_us for step in report.steps)
        yield "Median step", format_time_us(median)
    if span := sum(device.span_us for device in report.devices):
        yield "Device idle", format_percent(sum(device.idle_us for device in report.devices), span)
    if exposed := sum(device.exposed_comm_us for device in report.devices):
        yield "Exposed communication", format_percent(exposed, span)
    if report.slowest_rank is not None:
        yield "Slowest rank", str(report.slowest_rank)
    if report.memory:
        peak = max(report.memory, key=lambda peak: peak.allocated_bytes)
        what = "Memory growth" if peak.growth_only else "Peak memory"
        yield f"{what}, {display_text(peak.device, 40)}", format_size(peak.allocated_bytes)
