"""Which event lies inside which, on one track whose events are in the trace's order.

In that order, an event is inside every earlier one that ends no sooner.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from hive.profiler.trace import Integers, Mask

_PEELED_LEVELS = 64
_BLOCK_EVENTS = 16_384


def parents(end: Integers) -> Integers:
    """The nearest event around each, or -1."""
    parent, rows, left = np.full(len(end), -1), np.arange(len(end)), end
    for _ in range(_PEELED_LEVELS):
        outermost = _outermost(left)
        if not len(inner := np.flatnonzero(~outermost)):
            return parent
        around = np.maximum.accumulate(rows * outermost)[inner]
        rows, left = rows[inner], left[inner]
        # Where events overlap without nesting, an earlier level can hold the nearer one.
        parent[rows] = np.maximum(parent[rows], around)
    # Peeling takes a pass for each level, while a stack is linear however deep the nesting.
    stack: list[tuple[int, int]] = []
    for row, ends in zip(rows.tolist(), left.tolist(), strict=True):
        while stack and stack[-1][1] < ends:
            stack.pop()
        if stack:
            parent[row] = max(parent[row], stack[-1][0])
        stack.append((row, ends))
    return parent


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


def blocks(end: Integers) -> Iterator[slice]:
    """Runs of rows that no event reaches out of, small enough for the processor's cache."""
    starts = np.flatnonzero(_outermost(end))
    cuts = starts[np.flatnonzero(np.diff(starts // _BLOCK_EVENTS, prepend=-1))].tolist()
    return itertools.starmap(slice, itertools.pairwise([*cuts, len(end)]))


def self_times(duration: Integers, parent: Integers) -> Integers:
    """Each duration, less those of the events directly inside it."""
    inside = np.bincount(parent + 1, duration, minlength=len(parent) + 1)[1:]
    return np.maximum(duration - np.minimum(inside, 2.0**62).astype(np.int64), 0)


def outermost_of_their_name(name: Integers, end: Integers) -> Mask:
    """False for a call inside another of the same name."""
    names = int(name.max()) + 1
    if names * (int(end.max()) + 1) >= 2**63:
        end = np.unique(end, return_inverse=True)[1]
    # Sixteen bits get NumPy's radix sort.
    order = np.argsort(name.astype(np.uint16) if names <= 2**16 else name, kind="stable")
    # Each name is moved to a time of its own, after those before it.
    moved = end + name.astype(np.int64) * (int(end.max()) + 1)
    outermost = np.empty(len(name), bool)
    outermost[order] = _outermost(moved[order])
    return outermost


def _outermost(end: Integers) -> Mask:
    outermost = np.ones(len(end), bool)
    outermost[1:] = end[1:] > np.maximum.accumulate(end[:-1])
    return outermost
