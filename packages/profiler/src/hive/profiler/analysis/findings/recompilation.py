"""The `recompilation` check."""

import re
from collections import Counter

import numpy as np

from hive.core import plural, shorten
from hive.profiler.analysis.call_tree import parents
from hive.profiler.analysis.findings.faults import (
    Fault,
    costliest_event,
    format_share,
    stall_time_ns,
)
from hive.profiler.analysis.intervals import Intervals
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Integers, Kind, Mask, Trace

_JAX_CALL = re.compile(r"PjitFunction\((.*)\)")
_TORCH_CALL = re.compile(r"Torch-Compiled Region: (\d+)/")
_MIN_REPEATS = 2
# Tracing, lowering and compiling one function follow each other closely.
_SAME_COMPILATION_NS = 5_000_000


def recompilation(timeline: Timeline) -> Fault | None:
    """Check for compilation that goes on after the warm-up."""
    compiling, window_ns = (
        timeline.host.activities["compile"] & timeline.window,
        timeline.window.total,
    )
    if not len(compiling):
        return None
    callers = _callers(timeline.trace, compiling)
    if len(timeline.step_start) > 1:
        repeated = compiling[compiling.start >= timeline.step_end[0]]
        steps = int(
            np.count_nonzero(repeated.overlap_with_each(timeline.step_start, timeline.step_end))
        )
        if steps < _MIN_REPEATS and not _recompiled_after_first_call(timeline.trace, callers):
            return None
        evidence = [f"It compiled in {steps} of the {len(timeline.step_start) - 1} later steps."]
    else:
        repeated, evidence = compiling[_repeats(compiling, callers, timeline.window)], []
    if not (lost_ns := stall_time_ns(repeated, timeline)):
        return None
    evidence.insert(
        0, f"Compiling after the warm-up held the job up for {format_share(lost_ns, window_ns)}."
    )
    if calls := Counter(name for name, _ in set(callers) if name):
        name, times = calls.most_common(1)[0]
        evidence.append(f"{shorten(name, 80)} was compiled {plural(times, 'time')}.")
    return Fault(
        timeline.trace.rank,
        lost_ns,
        window_ns,
        "The job compiles again and again, instead of reusing what it has compiled.",
        [*evidence, costliest_event(timeline.trace, Kind.COMPILE)[1]],
        [
            "Pad or bucket inputs to a few fixed shapes, and drop a last short batch.",
            "Pass numbers that change as arrays, and call jax.jit or torch.compile once, "
            "outside the loop.",
            "JAX_EXPLAIN_CACHE_MISSES=1 or TORCH_LOGS=recompiles gives the cause of each.",
        ],
    )


def _repeats(compiling: Intervals, callers: list[tuple[str, int]], window: Intervals) -> Mask:
    """Return which compilations are repeats, in a trace without steps.

    A repeat is of a function that was compiled before, or of an unknown function in the second half
    of the trace.
    """
    middle = window.start[0] + window.total // 2
    first_calls = dict(reversed(callers))
    repeated = np.array(
        [
            call != first_calls[name] if name else start > middle
            for (name, call), start in zip(callers, compiling.start.tolist(), strict=True)
        ]
    )
    calls = {caller for caller, repeat in zip(callers, repeated, strict=True) if repeat}
    return repeated if len(calls) >= _MIN_REPEATS else np.zeros_like(repeated)


def _recompiled_after_first_call(trace: Trace, callers: list[tuple[str, int]]) -> bool:
    """Return whether any function was compiled in a call other than its first."""
    compiled = {row for name, row in callers if name}
    for pattern in (_JAX_CALL, _TORCH_CALL):
        calls = _rows_matching(trace, pattern)
        _, firsts = np.unique(trace.name[calls], return_index=True)
        by_function = {
            _function_name(trace, r, pattern): r for r in calls[np.sort(firsts)[::-1]].tolist()
        }
        if by_function:
            return bool(compiled - set(by_function.values()))
    return False


def _callers(trace: Trace, compiling: Intervals) -> list[tuple[str, int]]:
    """Return, for each compilation, the function's name (or "") and an id of the call."""
    apart = np.append(True, compiling.gaps().lengths > _SAME_COMPILATION_NS)
    callers = [("", int(number)) for number in np.cumsum(apart)]
    # JAX compiles inside a call. PyTorch compiles first, and then enters the compiled region.
    if len(calls := _rows_matching(trace, _JAX_CALL)):
        outer = calls[parents(trace.end_ns[calls]) < 0]
        around = outer[np.searchsorted(trace.start_ns[outer], compiling.start, side="right") - 1]
        inside = (trace.start_ns[around] <= compiling.start) & (
            trace.end_ns[around] >= compiling.end
        )
        for index, row in zip(np.flatnonzero(inside), around[inside].tolist(), strict=True):
            callers[index] = _function_name(trace, row, _JAX_CALL), row
    elif len(calls := _rows_matching(trace, _TORCH_CALL)):
        following = np.searchsorted(trace.start_ns[calls], compiling.end)
        for index in np.flatnonzero(following < len(calls)):
            row = int(calls[following[index]])
            callers[index] = f"Region {_function_name(trace, row, _TORCH_CALL)}", row
    return callers


def _rows_matching(trace: Trace, pattern: re.Pattern[str]) -> Integers:
    rows = np.flatnonzero(np.array([bool(pattern.match(n)) for n in trace.names])[trace.name])
    return rows[np.argsort(trace.start_ns[rows], kind="stable")]


def _function_name(trace: Trace, row: int, pattern: re.Pattern[str]) -> str:
    return str(pattern.findall(trace.names[trace.name[row]])[0])
