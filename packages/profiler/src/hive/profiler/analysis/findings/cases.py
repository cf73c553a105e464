"""What a check gives, and the means to word it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hive.core import plural, shorten
from hive.profiler.analysis.devices import Device
from hive.profiler.analysis.intervals import Spans
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.analysis.wording import time_text
from hive.profiler.trace import Kind, Trace

# A device that works less than this, compared with the busiest, is not the job's own.
_BYSTANDER_SHARE = 0.05


class Case(NamedTuple):
    """One fault on one rank."""

    rank: int | None
    at_stake_ns: float
    of_ns: float
    message: str
    evidence: list[str]
    advice: list[str]

    @property
    def share(self) -> float:
        return min(self.at_stake_ns / self.of_ns, 1) if self.of_ns else 0


def working_devices(timeline: Timeline) -> list[Device]:
    most = max((device.busy.total for device in timeline.devices), default=0)
    return [device for device in timeline.devices if device.busy.total > _BYSTANDER_SHARE * most]


def stalled_by(activity: Spans, timeline: Timeline) -> float:
    """The time of a host's activity in which devices were idle, as a mean over them."""
    time = activity & timeline.window
    return time.total - mean(device.busy.shared_with(time) for device in working_devices(timeline))


def mean(values: Iterable[float]) -> float:
    listed = list(values)
    return sum(listed) / len(listed) if listed else 0


def duration(nanoseconds: float) -> str:
    return time_text(nanoseconds / 1000)


def part(nanoseconds: float, whole_ns: float) -> str:
    return f"{duration(nanoseconds)} of {duration(whole_ns)} ({nanoseconds / (whole_ns or 1):.0%})"


def longest(trace: Trace, *kinds: Kind) -> tuple[str, str]:
    """The name that takes the most time among events of some kinds, and a sentence about it."""
    rows = np.flatnonzero(np.isin(trace.kind, kinds))
    names = trace.name[rows]
    times = np.bincount(names, trace.end_ns[rows] - trace.start_ns[rows])
    top = int(times.argmax())
    name, calls = trace.names[top], int((names == top).sum())
    count = "" if trace.sampled else f" in {plural(calls, 'call')}"
    return name, f"{shorten(name, 80)} took {duration(times[top])}{count}."
