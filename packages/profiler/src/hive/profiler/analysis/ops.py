"""Sums the time of each op by name, over all traces."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hive.profiler.analysis.call_tree import blocks, non_recursive_calls, parents, self_times
from hive.profiler.analysis.intervals import Intervals
from hive.profiler.analysis.results import OpTotals
from hive.profiler.analysis.timeline import Timeline
from hive.profiler.trace import Integers, Kind, Trace

# A row each for the total time, the self time and the calls, and a column for each name.
_Sums = NDArray[np.float64]


class OpTable:
    """The total time, self time and number of calls of each op."""

    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}
        self._sampled: set[str] = set()

    def __len__(self) -> int:
        return len(self._sums)

    def add(self, trace: Trace, sums: _Sums) -> None:
        """Add one trace's sums to the table."""
        used = np.flatnonzero(sums[2])
        names = [trace.names[name] for name in used.tolist()]
        for name, values in zip(names, sums.T[used].tolist(), strict=True):
            if earlier := self._sums.get(name):
                values = [a + b for a, b in zip(earlier, values, strict=True)]
            self._sums[name] = values
        self._sampled.update(names if trace.sampled else ())

    def by_total(self, top: int | None) -> tuple[OpTotals, ...]:
        """Return the `top` ops with the most total time, or all ops if `top` is None."""
        return self._largest(top, first=0, then=1)

    def by_self(self, top: int | None) -> tuple[OpTotals, ...]:
        """Return the `top` ops with the most self time, or all ops if `top` is None."""
        return self._largest(top, first=1, then=0)

    def _largest(self, top: int | None, first: int, then: int) -> tuple[OpTotals, ...]:
        ranked = sorted(self._sums.items(), key=lambda op: (-op[1][first], -op[1][then]))
        return tuple(
            OpTotals(
                name=name,
                total_us=total / 1000,
                self_us=own / 1000,
                calls=None if name in self._sampled else int(calls),
            )
            for name, (total, own, calls) in ranked[:top]
        )


class OpTables(NamedTuple):
    """The tables of device ops, host ops, and host ops while every device was idle."""

    device: OpTable
    host: OpTable
    idle: OpTable


def sum_ops(timelines: Iterable[Timeline]) -> OpTables:
    """Sum the ops of all timelines into the three tables."""
    tables = OpTables(OpTable(), OpTable(), OpTable())
    for timeline in timelines:
        trace, all_idle = timeline.trace, timeline.all_idle()
        device, host, idle = sums = np.zeros((3, 3, len(trace.names)))
        for track, rows in trace.by_track():
            nested = trace.kind[rows].max() == Kind.CONTROL
            idle_time = (
                Intervals.between(0, 0)
                if rows.start in timeline.host.background_threads
                else all_idle
            )
            for events in _event_blocks(trace, rows):
                if track.device:
                    _add_stream(events, device, nested=nested)
                else:
                    _add_thread(events, host, idle, idle_time)
        for table, values in zip(tables, sums, strict=True):
            table.add(trace, values)
    return tables


class _Events(NamedTuple):
    name: Integers
    start: Integers
    end: Integers


def _event_blocks(trace: Trace, rows: slice) -> Iterator[_Events]:
    name, start, end = trace.name[rows], trace.start_ns[rows], trace.end_ns[rows]
    if not (work := trace.kind[rows] != Kind.STEP).all():
        name, start, end = name[work], start[work], end[work]
    for block in blocks(end):
        yield _Events(name[block].astype(np.int64), start[block], end[block])


def _add_stream(events: _Events, sums: _Sums, *, nested: bool) -> None:
    total = events.end - events.start
    _add(sums, events.name, total, self_times(total, parents(events.end)) if nested else total, 1)


def _add_thread(events: _Events, sums: _Sums, idle_sums: _Sums, idle: Intervals) -> None:
    name, start, end = events
    parent, outermost = parents(end), non_recursive_calls(name, end)
    _add(sums, name, (end - start) * outermost, self_times(end - start, parent), 1)
    if len(idle):
        time = idle.overlap_with_each(start, end)
        _add(idle_sums, name, time * outermost, self_times(time, parent), time > 0)


def _add(sums: _Sums, name: Integers, *columns: ArrayLike) -> None:
    for row, values in zip(sums, columns, strict=True):
        np.add.at(row, name, np.asarray(values, float))
