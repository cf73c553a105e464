"""Works out when each step's work ran.

That is later than the step's mark if the host runs ahead of its devices.
"""

from typing import NamedTuple

import numpy as np

from hive.profiler.trace import Integers, Kind, Trace

_NOTABLE_LAG = 0.1
"""How far the devices must fall behind, as a share of all steps' time, to distort the marks."""


class StepPeriods(NamedTuple):
    """The start and end of each step, in nanoseconds."""

    start: Integers
    end: Integers


def periods_from_launches(trace: Trace, marks: StepPeriods) -> StepPeriods | None:
    """Return periods in which each step lasts until the last work that it launched has ended.

    Return None if the marks can be used as they are. That is so if the host waits for its devices
    or stays the same distance ahead of them, or if the trace does not say what launched their work.
    """
    if len(marks.start) < 2 or (marks.start[1:] < marks.end[:-1]).any():
        return None
    work = np.flatnonzero((trace.kind >= Kind.COMPUTE) & (trace.launched_ns <= marks.end[-1]))
    launched = trace.launched_ns[work]
    step = np.searchsorted(marks.end, launched)
    inside = launched >= marks.start[step]
    end = marks.end.copy()
    np.maximum.at(end, step[inside], trace.end_ns[work[inside]])
    end = np.maximum.accumulate(end)
    start = np.maximum(marks.start, np.concatenate([marks.start[:1], end[:-1]]))
    # The first step's work may have had to wait for what was queued before the recording began.
    first_work = work[inside][trace.start_ns[work[inside]].argmin()] if inside.any() else None
    if first_work is not None:
        start[0] += max(trace.start_ns[first_work] - trace.launched_ns[first_work], 0)
    start[0] = min(start[0], end[0])
    marked = (marks.end - marks.start).sum()
    is_distorted = (end - start).sum() > (1 + _NOTABLE_LAG) * marked
    return StepPeriods(start, end) if is_distorted else None


def equal_periods(marks: StepPeriods, end_of_work: int) -> StepPeriods:
    """Return steps of equal length, from the first mark to the end of their work."""
    edges = np.linspace(marks.start[0], end_of_work, len(marks.start) + 1).astype(np.int64)
    return StepPeriods(edges[:-1], edges[1:])
