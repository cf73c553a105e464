"""From a profile to its report."""

from hive.core import InputError
from hive.profiler.analysis import overview
from hive.profiler.analysis.findings.ranking import findings_of
from hive.profiler.analysis.ops import ops_of
from hive.profiler.analysis.ranks import rank_totals, slowest
from hive.profiler.analysis.results import Report
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Profile


def analyze(profile: Profile, *, top: int | None = 15) -> Report:
    """Say where the time of what `read` gave went. `top` is the most ops to list, or None."""
    check_top(top)
    traces = profile.traces
    timelines = [Timeline(trace) for trace in traces]
    ops = ops_of(timelines)
    ranks = rank_totals(timelines)
    behind = slowest(ranks)
    devices = tuple(device.totals(one.host) for one in timelines for device in one.devices)
    hosts = tuple(one.host_totals() for one in timelines if len(one.host.span))
    idle_ops = ops.idle.by_self(top)
    return Report(
        summary=overview.of_devices(devices, idle_ops) or overview.of_hosts(hosts),
        findings=findings_of(timelines, ranks),
        devices=devices,
        hosts=hosts,
        steps=tuple(step for one in timelines for step in one.steps()),
        ranks=ranks,
        slowest_rank=behind.rank if behind else None,
        top_ops=(ops.device or ops.host).by_total(top),
        host_ops=ops.host.by_self(top),
        idle_ops=idle_ops,
        memory=tuple(peak for one in timelines for peak in one.peaks()),
        sampled=any(trace.sampled for trace in traces),
        warnings=(*profile.warnings, *(text for one in timelines for text in one.warnings())),
    )


def check_top(top: int | None) -> None:
    if top is not None and top < 1:
        raise InputError(f"The number of ops to list cannot be {top}.", remedy="Give 1 or more.")
