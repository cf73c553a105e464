"""Arithmetic on time intervals, given as arrays of starts and ends."""

from array import array

import numpy as np

from hive.profiler.trace import Integers


def covered(start: Integers, end: Integers) -> int:
    """The length of the intervals' union."""
    order = np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    start[1:] = np.maximum(start[1:], reach[:-1])
    return int((reach - start).sum())


def nested_times(name: Integers, start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """For each event of one thread: its total time, and that less the time of those inside it.

    An event inside another of its own name has no total, so that recursion counts once.
    """
    order = np.lexsort((-end, start))
    total, own = array("q"), array("q")
    stack: list[tuple[int, int]] = []
    name_ends: dict[int, int] = {}
    columns = (column[order].data for column in (name, start, end))
    for label, begins, ends in zip(*columns, strict=True):
        while stack and stack[-1][1] <= begins:
            stack.pop()
        if stack:
            parent, parent_ends = stack[-1]
            own[parent] -= min(ends, parent_ends) - begins
        stack.append((len(own), ends))
        own.append(ends - begins)
        counted_until = max(name_ends.get(label, begins), begins)
        name_ends[label] = max(ends, counted_until)
        total.append(name_ends[label] - counted_until)
    restore = np.argsort(order)
    return np.asarray(total)[restore], np.asarray(own)[restore]
