"""The `host-sync` and `launch-bound` checks, for a host that launches work too late."""

import numpy as np

from hive.core import plural
from hive.profiler.analysis.devices import Device
from hive.profiler.analysis.findings.faults import (
    Fault,
    costliest_event,
    format_ns,
    format_share,
    mean,
    working_devices,
)
from hive.profiler.analysis.intervals import Intervals
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Kind

_SHORT_GAP_NS = 1_000_000
_MIN_GAPS = 20


def host_sync(timeline: Timeline) -> Fault | None:
    """Check for a host that waits for its device so often that the device runs out of work."""
    syncs, window_ns = timeline.host.syncs, timeline.window.total
    if not len(syncs):
        return None
    if not (
        lost_ns := mean(_lost_to_syncs(device, timeline) for device in working_devices(timeline))
    ):
        return None
    return Fault(
        timeline.trace.rank,
        lost_ns,
        window_ns,
        "The host keeps stopping to wait for the device, which then runs out of queued work.",
        [
            f"The host waited {plural(len(syncs), 'time')}, for {format_ns(syncs.total)} in all.",
            f"Without those waits, it could have filled {format_share(lost_ns, window_ns)} "
            "of idle time.",
            costliest_event(timeline.trace, Kind.SYNC)[1],
        ],
        [
            "Keep .item(), .cpu(), .tolist(), nonzero() and printing of tensors out of the step; "
            "sum metrics on the device and fetch them only now and then.",
            "Copy from pinned memory, with non_blocking=True.",
            "torch.cuda.set_sync_debug_mode('warn') names the lines. In JAX, look for "
            "block_until_ready(), float() and np.asarray().",
        ],
    )


def _lost_to_syncs(device: Device, timeline: Timeline) -> float:
    """Return the idle time that the host could have filled if it had not waited.

    Without a wait, the host would be ahead by that wait's length until the next one.
    """
    syncs = timeline.host.syncs
    idle = device.starved - _explained_by_other_checks(timeline)
    following = idle.overlap_with_each(syncs.end, np.append(syncs.start[1:], device.span.end[-1]))
    return float(np.minimum(syncs.lengths, np.maximum(following, 0)).sum())


def launch_bound(timeline: Timeline) -> Fault | None:
    """Check for a device that finishes its kernels faster than the host launches them."""
    devices, window_ns = working_devices(timeline), timeline.window.total
    if not devices or not len(timeline.host.activities["ops"]):
        return None
    gaps = [_launch_gaps(device, timeline) for device in devices]
    device, worst_gaps = max(zip(devices, gaps, strict=True), key=lambda pair: pair[1].total)
    if len(worst_gaps) < _MIN_GAPS:
        return None
    lost_ns = mean(spans.total for spans in gaps)
    return Fault(
        timeline.trace.rank,
        lost_ns,
        window_ns,
        "The device finishes its kernels faster than the host can launch them.",
        [
            f"It waited for the next launch for {format_share(lost_ns, window_ns)}, "
            "in gaps of under 1 ms.",
            f"On {device.name}, the median of {plural(len(worst_gaps), 'such gap')} is "
            f"{format_ns(float(np.median(worst_gaps.lengths)))}, and the median kernel takes "
            f"{format_ns(device.median_kernel_ns)}.",
        ],
        [
            "Launch fewer, larger kernels: a larger batch, torch.compile or jax.jit, "
            "and a fused optimizer.",
            "Replay the step as a CUDA graph, as torch.compile(mode='reduce-overhead') does.",
            "Recording slows the host. If steps are much faster without it, switch off the "
            "recording of stacks and shapes.",
        ],
    )


def _launch_gaps(device: Device, timeline: Timeline) -> Intervals:
    short = device.starved[device.starved.lengths < _SHORT_GAP_NS]
    other_causes = _explained_by_other_checks(timeline) | timeline.host.syncs
    return short[other_causes.overlap_with_each(short.start, short.end) == 0]


def _explained_by_other_checks(timeline: Timeline) -> Intervals:
    activities = timeline.host.activities
    return Intervals.union(activities[name] for name in ("input", "compile", "communication"))
