"""The head of the page: what was recorded, and its main figures."""

import statistics
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from hive.core import format_size, plural
from hive.profiler.analysis.results import Report
from hive.profiler.analysis.wording import time_text
from hive.profiler.report.lineup import Lineup
from hive.profiler.report.page.words import legible, share_text

# A clock outside these years counts from the start of a machine or a recording.
_UNIX_NS = range(1_400_000_000 * 10**9, 4_000_000_000 * 10**9)


class Overview(NamedTuple):
    title: str
    facts: list[str]
    figures: list[tuple[str, str]]


def overview_of(report: Report, lineup: Lineup) -> Overview:
    files = [source.trace.file.name for source in lineup.sources]
    title = legible(files[0], 150) if files else "No trace"
    if len(files) > 1:
        title += f" and {plural(len(files) - 1, 'other file')}"
    return Overview(title, list(_facts(report, lineup)), list(_figures(report)))


def _facts(report: Report, lineup: Lineup) -> Iterator[str]:
    origins = [s.trace.origin_ns for s in lineup.sources if s.trace.origin_ns in _UNIX_NS]
    if origins:
        yield f"{datetime.fromtimestamp(min(origins) // 10**9, UTC):%Y-%m-%d %H:%M} UTC"
    if lineup.events:
        yield f"{time_text(lineup.length_ns / 1000)} recorded"
    if len(report.ranks) > 1:
        yield plural(len(report.ranks), "rank")
    if report.devices:
        yield plural(len(report.devices), "device")
    elif lineup.events:
        yield "no device activity"
    yield "estimated from stack samples" if report.sampled else plural(lineup.events, "event")


def _figures(report: Report) -> Iterator[tuple[str, str]]:
    if report.steps:
        median = statistics.median(step.duration_us for step in report.steps)
        yield "Median step", time_text(median)
    if span := sum(device.span_us for device in report.devices):
        yield "Device idle", share_text(sum(device.idle_us for device in report.devices), span)
    if exposed := sum(device.exposed_comm_us for device in report.devices):
        yield "Exposed communication", share_text(exposed, span)
    if report.slowest_rank is not None:
        yield "Slowest rank", str(report.slowest_rank)
    if report.memory:
        peak = max(report.memory, key=lambda peak: peak.allocated_bytes)
        what = "Memory growth" if peak.growth_only else "Peak memory"
        yield f"{what}, {legible(peak.device, 40)}", format_size(peak.allocated_bytes)
