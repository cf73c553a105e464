"""Which event lies inside which, on one track whose events are in the trace's order."""

import numpy as np

from hive.profiler.trace import Integers, Mask

_ROUNDS = 16


def parents(end: Integers, first: Integers | None = None) -> Integers:
    """For each event, the nearest earlier one that ends no sooner, or -1.

    With `first`, an event's parent is looked for no further back than that row.
    """
    rows = np.arange(len(end))
    first = np.zeros_like(rows) if first is None else first
    # No parent is among a series of events that each end later than the last.
    series_starts = rows == first
    series_starts[1:] |= end[1:] <= end[:-1]
    parent = np.maximum.accumulate(np.where(series_starts, rows, 0)) - 1
    parent[parent < first] = -1
    # Each round leaps to the candidate's own candidate, so that the leaps double.
    for _ in range(_ROUNDS):
        candidate = parent[rows]
        wrong = np.flatnonzero((candidate >= 0) & (end[candidate] < end[rows]))
        rows = rows[wrong]
        parent[rows] = parent[candidate[wrong]]
    _climb(rows, parent.data, end.data, first.data)
    return parent


def _climb(rows: Integers, parent: memoryview, end: memoryview, first: memoryview) -> None:
    """One at a time, which is linear however deep the nesting."""
    for row in rows.tolist():
        candidate = row - 1 if row > first[row] else -1
        while candidate >= 0 and end[candidate] < end[row]:
            candidate = parent[candidate]
        parent[row] = candidate


def depths(end: Integers) -> Integers:
    """How many events enclose each."""
    above = parents(end)
    depth = (above >= 0).astype(np.int64)
    rows = np.flatnonzero(above >= 0)
    while len(rows):
        depth[rows] += depth[above[rows]]
        above[rows] = above[above[rows]]
        rows = rows[above[rows] >= 0]
    return depth


def self_times(duration: Integers, parent: Integers) -> Integers:
    """Each duration, less those of the events directly inside it."""
    inside = np.bincount(parent + 1, duration, minlength=len(parent) + 1)[1:]
    return np.maximum(duration - np.minimum(inside, 2.0**62).astype(np.int64), 0)


def outermost_of_their_name(name: Integers, end: Integers) -> Mask:
    """False for a call inside another of the same name."""
    # Sixteen bits get NumPy's radix sort.
    order = np.argsort(name.astype(np.uint16) if name.max() < 2**16 else name, kind="stable")
    new_name = np.diff(name[order], prepend=-1) != 0
    first = np.maximum.accumulate(np.where(new_name, np.arange(len(name)), 0))
    outermost = np.empty(len(name), bool)
    outermost[order] = parents(end[order], first) < 0
    return outermost
