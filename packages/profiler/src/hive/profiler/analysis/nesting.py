"""Which event lies inside which, on one track whose events are in the trace's order.

In that order, an event is inside every earlier one that ends no sooner.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from hive.profiler.trace import Integers, Mask

_MOST_PASSES = 64
_BLOCK_EVENTS = 16_384


def parents(end: Integers) -> Integers:
    """The nearest event around each, or -1."""
    outermost = _outermost(end)
    parent = np.arange(len(end)) * ~outermost - 1
    # Each guesses the event before it, and takes over the guess of any that ends too soon.
    rows = np.flatnonzero(~outermost[1:] & (end[:-1] < end[1:])) + 1
    guess, own_end = rows - 1, end[rows]
    for _ in range(_MOST_PASSES):
        if not len(rows):
            break
        parent[rows] = guess = parent.take(guess)
        wrong = np.flatnonzero(end.take(guess) < own_end)
        rows, guess, own_end = rows.take(wrong), guess.take(wrong), own_end.take(wrong)
    # Leaving a deep stack takes a pass for each level, while one at a time it is linear.
    for row in rows.tolist():
        while end[parent[row]] < end[row]:
            parent[row] = parent[parent[row]]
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
