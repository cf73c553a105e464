"""The charts of step durations and of memory over time."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hive.profiler.analysis.results import Step
from hive.profiler.report.alignment import AlignedProfile, AlignedRecording
from hive.profiler.report.excerpt import downsample_memory
from hive.profiler.report.page.filters import percent
from hive.profiler.trace import MemoryUse

MAX_COLUMNS = 150
MAX_CURVES = 12
_CURVE_POINTS = 900


class Column(NamedTuple):
    """One step on all ranks, or several consecutive steps if there are too many to draw."""

    first: str
    last: str
    steps: int
    min_us: float
    median_us: float
    longest: Step


class StepChart(NamedTuple):
    """The chart of step durations, whose vertical axis ends at `top_us`."""

    columns: list[Column]
    median_us: float
    top_us: float


class Curve(NamedTuple):
    """The chart of one device's memory over time."""

    label: str
    path: str
    """The SVG path, in a square of 100 by 100."""
    peak_bytes: int
    top_bytes: float
    bottom_bytes: float
    length_us: float
    use: MemoryUse


def step_chart(steps: Sequence[Step]) -> StepChart | None:
    """Group the steps into columns, or return None if there are no steps."""
    if not steps:
        return None
    seen: Counter[tuple[int | None, str]] = Counter()
    same_step: dict[tuple[str, int], list[Step]] = defaultdict(list)
    for step in steps:
        seen[step.rank, step.name] += 1
        same_step[step.name, seen[step.rank, step.name]].append(step)
    series, size = list(same_step.values()), math.ceil(len(same_step) / MAX_COLUMNS)
    columns = [
        _column([step for same in series[first : first + size] for step in same])
        for first in range(0, len(series), size)
    ]
    durations = [step.duration_us for step in steps]
    return StepChart(columns, statistics.median(durations), _round_up(max(durations)))


def _column(steps: Sequence[Step]) -> Column:
    durations = [step.duration_us for step in steps]
    longest = max(steps, key=lambda step: step.duration_us)
    least, median = min(durations), statistics.median(durations)
    return Column(steps[0].name, steps[-1].name, len(steps), least, median, longest)


def _round_up(value: float) -> float:
    """Round up to a value for the top of an axis, whose half is a round number too."""
    unit = 10.0 ** math.floor(math.log10(value)) if value > 0 else 1
    return next(n * unit for n in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if n * unit >= value)


def memory_curves(aligned: AlignedProfile) -> list[Curve]:
    """Return a curve for each device, or for those with the highest peaks if there are many."""
    uses = [
        (recording, use)
        for recording in aligned.recordings
        for use in recording.trace.memory
        if len(use.time_ns)
    ]
    highest = set(sorted(uses, key=lambda pair: -pair[1].allocated_bytes.max())[:MAX_CURVES])
    return [_curve(*pair) for pair in uses if pair in highest]


def _curve(recording: AlignedRecording, use: MemoryUse) -> Curve:
    times, sizes = (column.tolist() for column in downsample_memory(use, _CURVE_POINTS))
    peak, bottom = max(*sizes, 0), min(*sizes, 0)
    top, length = max(peak, 1), max(recording.length_ns, times[-1], 1)
    xs = [percent(max(time, 0), length) for time in times]
    ys = [percent(top - size, top - bottom) for size in sizes]
    zero = percent(top, top - bottom)
    steps = "".join(f"H{x:g}V{y:g}" for x, y in zip(xs, ys, strict=True))
    path = f"M{xs[0]:g} {zero:g}{steps}H100V{zero:g}"
    return Curve(recording.labelled(use.device), path, peak, top, bottom, length / 1000, use)
