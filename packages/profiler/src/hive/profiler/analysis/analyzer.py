"""`analyze`, which runs every part of the analysis and assembles the report."""

from hive.core import InputError
from hive.profiler.analysis import summary
from hive.profiler.analysis.findings.checks import run_checks
from hive.profiler.analysis.ops import sum_ops
from hive.profiler.analysis.ranks import rank_totals, slowest
from hive.profiler.analysis.results import Report
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Profile


def analyze(profile: Profile, *, top: int | None = 15) -> Report:
    """Work out where a job's time went and why it is slow.

    Args:
        profile: The traces, as `read` returns them.
        top: The most ops to keep in each list, or None to keep all.

    Returns:
        The findings, and the totals for steps, ranks, devices, hosts, ops and memory.

    Raises:
        InputError: `top` is less than 1.
    """
    check_top(top)
    traces = profile.traces
    timelines = [Timeline(trace) for trace in traces]
    ops = sum_ops(timelines)
    ranks = rank_totals(timelines)
    slowest_rank = slowest(ranks)
    devices = tuple(
        device.totals(timeline.host) for timeline in timelines for device in timeline.devices
    )
    hosts = tuple(timeline.host_totals() for timeline in timelines if len(timeline.host.span))
    idle_ops = ops.idle.by_self(top)
    return Report(
        summary=summary.summarize_devices(devices, idle_ops) or summary.summarize_hosts(hosts),
        findings=run_checks(timelines, ranks),
        devices=devices,
        hosts=hosts,
        steps=tuple(step for timeline in timelines for step in timeline.steps()),
        ranks=ranks,
        slowest_rank=slowest_rank.rank if slowest_rank else None,
        top_ops=(ops.device or ops.host).by_total(top),
        host_ops=ops.host.by_self(top),
        idle_ops=idle_ops,
        memory=tuple(peak for timeline in timelines for peak in timeline.peak_memory()),
        sampled=any(trace.sampled for trace in traces),
        warnings=(
            *profile.warnings,
            *(text for timeline in timelines for text in timeline.warnings()),
        ),
    )


def check_top(top: int | None) -> None:
    """Raise `InputError` unless the number of ops to list is None or at least 1."""
    if top is not None and top < 1:
        raise InputError(f"The number of ops to list cannot be {top}.", remedy="Give 1 or more.")
