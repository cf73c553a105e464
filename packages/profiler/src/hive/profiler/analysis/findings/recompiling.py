"""Compilation that goes on after the warm-up."""

import re
from collections import Counter

import numpy as np

from hive.core import plural, shorten
from hive.profiler.analysis.findings.cases import Case, longest, part, stalled_by
from hive.profiler.analysis.intervals import Spans
from hive.profiler.analysis.nesting import parents
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Integers, Kind, Mask, Trace

_JAX_CALL = re.compile(r"PjitFunction\((.*)\)")
_TORCH_CALL = re.compile(r"Torch-Compiled Region: (\d+)/")
_FEWEST_REPEATS = 2
# Tracing, lowering and compiling one function follow each other closely.
_SAME_COMPILATION_NS = 5_000_000


def recompilation(timeline: Timeline) -> Case | None:
    compiling, whole = timeline.host.activities["compile"] & timeline.window, timeline.window.total
    if not len(compiling):
        return None
    callers = _callers(timeline.trace, compiling)
    if len(timeline.step_start) > 1:
        again = compiling[compiling.start >= timeline.step_end[0]]
        steps = int(np.count_nonzero(again.within(timeline.step_start, timeline.step_end)))
        if steps < _FEWEST_REPEATS and not _had_run(timeline.trace, callers):
            return None
        evidence = [f"It compiled in {steps} of the {len(timeline.step_start) - 1} later steps."]
    else:
        again, evidence = compiling[_repeats(compiling, callers, timeline.window)], []
    if not (lost := stalled_by(again, timeline)):
        return None
    evidence.insert(0, f"Compiling after the warm-up held the job up for {part(lost, whole)}.")
    if calls := Counter(name for name, _ in set(callers) if name):
        name, times = calls.most_common(1)[0]
        evidence.append(f"{shorten(name, 80)} was compiled {plural(times, 'time')}.")
    return Case(
        timeline.trace.rank,
        lost,
        whole,
        "The job compiles again and again, instead of reusing what it has compiled.",
        [*evidence, longest(timeline.trace, Kind.COMPILE)[1]],
        [
            "Pad or bucket inputs to a few fixed shapes, and drop a last short batch.",
            "Pass numbers that change as arrays, and call jax.jit or torch.compile once, "
            "outside the loop.",
            "JAX_EXPLAIN_CACHE_MISSES=1 or TORCH_LOGS=recompiles gives the cause of each.",
        ],
    )


def _repeats(compiling: Spans, callers: list[tuple[str, int]], window: Spans) -> Mask:
    """Without steps: a function that was compiled before, or an unknown one in the later half."""
    middle = window.start[0] + window.total // 2
    first_calls = dict(reversed(callers))
    again = np.array(
        [
            call != first_calls[name] if name else start > middle
            for (name, call), start in zip(callers, compiling.start.tolist(), strict=True)
        ]
    )
    calls = {caller for caller, repeat in zip(callers, again, strict=True) if repeat}
    return again if len(calls) >= _FEWEST_REPEATS else np.zeros_like(again)


def _had_run(trace: Trace, callers: list[tuple[str, int]]) -> bool:
    """Whether a function was compiled in some call other than its first."""
    compiled = {row for name, row in callers if name}
    for pattern in (_JAX_CALL, _TORCH_CALL):
        calls = _named(trace, pattern)
        _, firsts = np.unique(trace.name[calls], return_index=True)
        by_function = {_match(trace, r, pattern): r for r in calls[np.sort(firsts)[::-1]].tolist()}
        if by_function:
            return bool(compiled - set(by_function.values()))
    return False


def _callers(trace: Trace, compiling: Spans) -> list[tuple[str, int]]:
    """For each span of compiling: the function's name if known, and a number for that call."""
    apart = np.append(True, compiling.gaps().lengths > _SAME_COMPILATION_NS)
    callers = [("", int(number)) for number in np.cumsum(apart)]
    # JAX compiles inside a call. PyTorch compiles first, and then enters the compiled region.
    if len(calls := _named(trace, _JAX_CALL)):
        outer = calls[parents(trace.end_ns[calls]) < 0]
        around = outer[np.searchsorted(trace.start_ns[outer], compiling.start, side="right") - 1]
        inside = (trace.start_ns[around] <= compiling.start) & (
            trace.end_ns[around] >= compiling.end
        )
        for place, row in zip(np.flatnonzero(inside), around[inside].tolist(), strict=True):
            callers[place] = _match(trace, row, _JAX_CALL), row
    elif len(calls := _named(trace, _TORCH_CALL)):
        following = np.searchsorted(trace.start_ns[calls], compiling.end)
        for place in np.flatnonzero(following < len(calls)):
            row = int(calls[following[place]])
            callers[place] = f"Region {_match(trace, row, _TORCH_CALL)}", row
    return callers


def _named(trace: Trace, pattern: re.Pattern[str]) -> Integers:
    rows = np.flatnonzero(np.array([bool(pattern.match(n)) for n in trace.names])[trace.name])
    return rows[np.argsort(trace.start_ns[rows], kind="stable")]


def _match(trace: Trace, row: int, pattern: re.Pattern[str]) -> str:
    return str(pattern.findall(trace.names[trace.name[row]])[0])
