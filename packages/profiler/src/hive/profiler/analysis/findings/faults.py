"""`Fault`, which a check returns, and the helpers that checks use to measure and describe one."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hive.core import plural, shorten
from hive.profiler.analysis.devices import Device
from hive.profiler.analysis.intervals import Intervals
from hive.profiler.analysis.labels import format_time_us
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Kind, Trace

# A device that is busy for less than this share of the busiest one's time is not part of the job.
_MIN_BUSY_SHARE = 0.05


class Fault(NamedTuple):
    """One kind of fault on one rank, which costs `at_stake_ns` out of `total_ns`."""

    rank: int | None
    at_stake_ns: float
    total_ns: float
    message: str
    evidence: list[str]
    advice: list[str]

    @property
    def share(self) -> float:
        """The part of the examined time that the fault costs, from 0 to 1."""
        return min(self.at_stake_ns / self.total_ns, 1) if self.total_ns else 0


def working_devices(timeline: Timeline) -> list[Device]:
    """Return the devices that take a real part in the job."""
    busiest_ns = max((device.busy.total for device in timeline.devices), default=0)
    return [
        device for device in timeline.devices if device.busy.total > _MIN_BUSY_SHARE * busiest_ns
    ]


def stall_time_ns(activity: Intervals, timeline: Timeline) -> float:
    """Return how long the devices were idle during a host activity, as a mean over them."""
    time = activity & timeline.window
    return time.total - mean(device.busy.overlap_ns(time) for device in working_devices(timeline))


def mean(values: Iterable[float]) -> float:
    """Return the mean of the values, or 0 if there are none."""
    numbers = list(values)
    return sum(numbers) / len(numbers) if numbers else 0


def format_ns(nanoseconds: float) -> str:
    """Format a time in nanoseconds, such as `1.5 ms`."""
    return format_time_us(nanoseconds / 1000)


def format_share(nanoseconds: float, whole_ns: float) -> str:
    """Format a part of a longer time, such as `2.0 ms of 8.0 ms (25%)`."""
    return (
        f"{format_ns(nanoseconds)} of {format_ns(whole_ns)} ({nanoseconds / (whole_ns or 1):.0%})"
    )


def costliest_event(trace: Trace, *kinds: Kind) -> tuple[str, str]:
    """Return the event name of these kinds that took the most time, and a sentence about it."""
    rows = np.flatnonzero(np.isin(trace.kind, kinds))
    names = trace.name[rows]
    times = np.bincount(names, trace.end_ns[rows] - trace.start_ns[rows])
    top = int(times.argmax())
    name, calls = trace.names[top], int((names == top).sum())
    count = "" if trace.sampled else f" in {plural(calls, 'call')}"
    return name, f"{shorten(name, 80)} took {format_ns(times[top])}{count}."
