"""Faults in which the host launches work too late."""

import numpy as np

from hive.core import plural
from hive.profiler.analysis.devices import Device
from hive.profiler.analysis.findings.cases import (
    Case,
    duration,
    longest,
    mean,
    part,
    working_devices,
)
from hive.profiler.analysis.intervals import Spans
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Kind

_SHORT_GAP_NS = 1_000_000
_FEWEST_GAPS = 20


def host_sync(timeline: Timeline) -> Case | None:
    syncs, whole = timeline.host.syncs, timeline.window.total
    if not len(syncs):
        return None
    if not (lost := mean(_lost_to_syncs(device, timeline) for device in working_devices(timeline))):
        return None
    return Case(
        timeline.trace.rank,
        lost,
        whole,
        "The host keeps stopping to wait for the device, which then runs out of queued work.",
        [
            f"The host waited {plural(len(syncs), 'time')}, for {duration(syncs.total)} in all.",
            f"Had it run ahead instead, it could have filled {part(lost, whole)} of idle time.",
            longest(timeline.trace, Kind.SYNC)[1],
        ],
        [
            "Keep .item(), .cpu(), .tolist(), nonzero() and printing of tensors out of the step; "
            "sum metrics on the device and fetch them every so many steps.",
            "Copy from pinned memory, with non_blocking=True.",
            "torch.cuda.set_sync_debug_mode('warn') names the lines. In JAX, look for "
            "block_until_ready(), float() and np.asarray().",
        ],
    )


def _lost_to_syncs(device: Device, timeline: Timeline) -> float:
    """Without a wait the host would be that far ahead, until the next wait."""
    syncs = timeline.host.syncs
    idle = device.starved - _explained(timeline)
    following = idle.within(syncs.end, np.append(syncs.start[1:], device.span.end[-1]))
    return float(np.minimum(syncs.lengths, np.maximum(following, 0)).sum())


def launch_bound(timeline: Timeline) -> Case | None:
    devices, whole = working_devices(timeline), timeline.window.total
    if not devices or not len(timeline.host.activities["ops"]):
        return None
    gaps = [_launch_gaps(device, timeline) for device in devices]
    device, most = max(zip(devices, gaps, strict=True), key=lambda pair: pair[1].total)
    if len(most) < _FEWEST_GAPS:
        return None
    lost = mean(spans.total for spans in gaps)
    return Case(
        timeline.trace.rank,
        lost,
        whole,
        "The device finishes its kernels faster than the host can launch them.",
        [
            f"It waited for the next launch for {part(lost, whole)}, in gaps of under 1 ms.",
            f"On {device.name}, the median of {plural(len(most), 'such gap')} is "
            f"{duration(float(np.median(most.lengths)))}, and the median kernel takes "
            f"{duration(device.median_kernel_ns)}.",
        ],
        [
            "Launch fewer, larger kernels: a larger batch, torch.compile or jax.jit, "
            "and a fused optimizer.",
            "Replay the step as a CUDA graph, as torch.compile(mode='reduce-overhead') does.",
            "Recording slows the host. If steps are much faster without it, record no stacks "
            "or shapes.",
        ],
    )


def _launch_gaps(device: Device, timeline: Timeline) -> Spans:
    short = device.starved[device.starved.lengths < _SHORT_GAP_NS]
    other_causes = _explained(timeline) | timeline.host.syncs
    return short[other_causes.within(short.start, short.end) == 0]


def _explained(timeline: Timeline) -> Spans:
    activities = timeline.host.activities
    return Spans.union(activities[name] for name in ("input", "compile", "communication"))
