"""The `input-bound` check."""

from hive.profiler.analysis.findings.faults import (
    Fault,
    costliest_event,
    format_ns,
    format_share,
    mean,
    stall_time_ns,
    working_devices,
)
from hive.profiler.analysis.intervals import Intervals
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Kind

_MESSAGE = "The job waits for its data: the loader is slower than the model."
_PREFETCH = "Load the next batches in parallel while this one runs (prefetch)."
_LOAD_LESS = (
    "Decode and augment less for each sample, or do it once beforehand.",
    "Keep the data on a local disk or in memory.",
)


def input_bound(timeline: Timeline) -> Fault | None:
    """Check for a job that waits for its data, in the loader or in a TPU's infeed."""
    faults = filter(None, [_slow_loader(timeline), _slow_infeed(timeline)])
    return max(faults, key=lambda fault: fault.share, default=None)


def _slow_infeed(timeline: Timeline) -> Fault | None:
    window_ns = timeline.window.total
    if not (lost_ns := mean(device.infeed.total for device in working_devices(timeline))):
        return None
    evidence = [f"The TPU waited in infeed ops for {format_share(lost_ns, window_ns)}."]
    return Fault(
        timeline.trace.rank, lost_ns, window_ns, _MESSAGE, evidence, [_PREFETCH, *_LOAD_LESS]
    )


def _slow_loader(timeline: Timeline) -> Fault | None:
    waits, window_ns = timeline.host.activities["input"], timeline.window.total
    if not (lost_ns := stall_time_ns(waits, timeline)):
        return None
    name, cost = costliest_event(timeline.trace, Kind.INPUT)
    subject = "The device sat idle while the host" if timeline.devices else "The job"
    evidence = [f"{subject} waited for batches for {format_share(lost_ns, window_ns)}.", cost]
    if early := _wait_before_first_work(waits, timeline):
        evidence[0] += f" Of that, {format_ns(early)} was before the device's first recorded work."
    remedy = _PREFETCH
    if "_SingleProcess" in name:
        evidence.append("The DataLoader has no workers, so it loads in the training process.")
        remedy = "Give the DataLoader num_workers=4 or more, and persistent_workers=True."
    elif "Loader" in name:
        remedy = "Raise the DataLoader's num_workers, as far as there are free cores."
    return Fault(timeline.trace.rank, lost_ns, window_ns, _MESSAGE, evidence, [remedy, *_LOAD_LESS])


def _wait_before_first_work(waits: Intervals, timeline: Timeline) -> float:
    """Return the wait before a device's first event, which is at stake but is not idle time."""
    begin = int(timeline.window.start[0])
    firsts = (int(device.span.start[0]) for device in working_devices(timeline))
    return mean(waits.overlap_ns(Intervals.between(begin, first)) for first in firsts)
