"""Works out how the events of one track nest, from their end times alone.

The events must be in the trace's order. An event is then nested in every earlier event that ends no
sooner than it does.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from hive.profiler.trace import Integers, Mask

_MAX_PASSES = 64
_BLOCK_EVENTS = 16_384


def parents(end: Integers) -> Integers:
    """Return the row of the innermost event that encloses each event, or -1 if none does."""
    outermost = _outermost(end)
    parent = np.arange(len(end)) * ~outermost - 1
    # The first guess at a parent is the previous event. If that ends too soon, try its parent.
    rows = np.flatnonzero(~outermost[1:] & (end[:-1] < end[1:])) + 1
    guess, own_end = rows - 1, end[rows]
    for _ in range(_MAX_PASSES):
        if not len(rows):
            break
        parent[rows] = guess = parent.take(guess)
        wrong = np.flatnonzero(end.take(guess) < own_end)
        rows, guess, own_end = rows.take(wrong), guess.take(wrong), own_end.take(wrong)
    # Leaving a deep stack costs one vectorized pass per level, so finish with a linear loop.
    for row in rows.tolist():
        while end[parent[row]] < end[row]:
            parent[row] = parent[parent[row]]
    return parent


def depths(end: Integers) -> Integers:
    """Return the number of events that enclose each event."""
    above = parents(end)
    depth = (above >= 0).astype(np.int64)
    rows = np.flatnonzero(above >= 0)
    while len(rows):
        depth[rows] += depth[above[rows]]
        above[rows] = above[above[rows]]
        rows = rows[above[rows] >= 0]
    return depth


def blocks(end: Integers) -> Iterator[slice]:
    """Split the rows into slices that fit the processor's cache and keep each call tree whole."""
    starts = np.flatnonzero(_outermost(end))
    cuts = starts[np.flatnonzero(np.diff(starts // _BLOCK_EVENTS, prepend=-1))].tolist()
    return itertools.starmap(slice, itertools.pairwise([*cuts, len(end)]))


def self_times(duration: Integers, parent: Integers) -> Integers:
    """Return each event's duration minus the durations of its direct children."""
    inside = np.bincount(parent + 1, duration, minlength=len(parent) + 1)[1:]
    return np.maximum(duration - np.minimum(inside, 2.0**62).astype(np.int64), 0)


def non_recursive_calls(name: Integers, end: Integers) -> Mask:
    """Return a mask that is False for each call nested in another call of the same name."""
    names = int(name.max()) + 1
    if names * (int(end.max()) + 1) >= 2**63:
        end = np.unique(end, return_inverse=True)[1]
    # NumPy uses its fast radix sort for 16-bit integers.
    order = np.argsort(name.astype(np.uint16) if names <= 2**16 else name, kind="stable")
    # Shift each name's events to a separate range of time, so that different names never nest.
    moved = end + name.astype(np.int64) * (int(end.max()) + 1)
    outermost = np.empty(len(name), bool)
    outermost[order] = _outermost(moved[order])
    return outermost


def _outermost(end: Integers) -> Mask:
    outermost = np.ones(len(end), bool)
    outermost[1:] = end[1:] > np.maximum.accumulate(end[:-1])
    return outermost
