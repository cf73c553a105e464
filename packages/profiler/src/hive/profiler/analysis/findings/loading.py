"""A job that waits for its data."""

from hive.profiler.analysis.findings.cases import (
    Case,
    duration,
    longest,
    mean,
    part,
    stalled_by,
    working_devices,
)
from hive.profiler.analysis.intervals import Spans
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Kind

_STARVED = "The job waits for its data: the loader is slower than the model."
_PREFETCH = "Load the next batches in parallel while this one runs (prefetch)."
_LOAD_LESS = (
    "Decode and augment less for each sample, or do it once beforehand.",
    "Keep the data on a local disk or in memory.",
)


def input_bound(timeline: Timeline) -> Case | None:
    cases = filter(None, [_slow_loader(timeline), _slow_infeed(timeline)])
    return max(cases, key=lambda case: case.share, default=None)


def _slow_infeed(timeline: Timeline) -> Case | None:
    whole = timeline.window.total
    if not (lost := mean(device.infeed.total for device in working_devices(timeline))):
        return None
    evidence = [f"The TPU waited in infeed ops for {part(lost, whole)}."]
    return Case(timeline.trace.rank, lost, whole, _STARVED, evidence, [_PREFETCH, *_LOAD_LESS])


def _slow_loader(timeline: Timeline) -> Case | None:
    waits, whole = timeline.host.activities["input"], timeline.window.total
    if not (lost := stalled_by(waits, timeline)):
        return None
    name, cost = longest(timeline.trace, Kind.INPUT)
    who = "The device sat idle while the host" if timeline.devices else "The job"
    evidence = [f"{who} waited for batches for {part(lost, whole)}.", cost]
    if early := _before_any_work(waits, timeline):
        evidence[0] += f" Of that, {duration(early)} was before the device's first recorded work."
    remedy = _PREFETCH
    if "_SingleProcess" in name:
        evidence.append("The DataLoader has no workers, so it loads in the training process.")
        remedy = "Give the DataLoader num_workers=4 or more, and persistent_workers=True."
    elif "Loader" in name:
        remedy = "Raise the DataLoader's num_workers, as far as there are free cores."
    return Case(timeline.trace.rank, lost, whole, _STARVED, evidence, [remedy, *_LOAD_LESS])


def _before_any_work(waits: Spans, timeline: Timeline) -> float:
    """It is at stake, though it is no part of a device's own idle time."""
    begin = int(timeline.window.start[0])
    firsts = (int(device.span.start[0]) for device in working_devices(timeline))
    return mean(waits.shared_with(Spans.between(begin, first)) for first in firsts)
