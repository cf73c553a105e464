"""Set operations on time intervals, vectorized with NumPy."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hive.profiler.trace import Integers, Mask

_FOREVER = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Intervals:
    """A set of instants, held as sorted intervals that do not touch.

    The operators `|`, `&` and `-` give the union, intersection and difference.
    """

    start: Integers
    end: Integers

    @classmethod
    def covering(cls, start: Integers, end: Integers) -> "Intervals":
        """Return the union of intervals that may overlap and be in any order."""
        if not (has_length := start < end).all():
            start, end = start[has_length], end[has_length]
        if (start[1:] < start[:-1]).any():
            # A union does not depend on which end belongs to which start.
            start, end = np.sort(start, kind="stable"), np.sort(end, kind="stable")
        latest_end = np.maximum.accumulate(end)
        breaks = np.flatnonzero(start[1:] > latest_end[:-1])
        return cls(
            np.append(start[:1], start[breaks + 1]), np.append(latest_end[breaks], latest_end[-1:])
        )

    @classmethod
    def between(cls, start: int, end: int) -> "Intervals":
        """Return a single interval, or the empty set if `end` is not after `start`."""
        return cls.covering(np.array([start]), np.array([end]))

    @classmethod
    def union(cls, sets: Iterable["Intervals"]) -> "Intervals":
        """Return the instants that are in any of the sets."""
        non_empty = [spans for spans in sets if len(spans)]
        if len(non_empty) < 2:
            return non_empty[0] if non_empty else cls.between(0, 0)
        return cls.covering(
            np.concatenate([spans.start for spans in non_empty]),
            np.concatenate([spans.end for spans in non_empty]),
        )

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: Mask) -> "Intervals":
        return Intervals(self.start[chosen], self.end[chosen])

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals.union([self, other])

    def __and__(self, other: "Intervals") -> "Intervals":
        few, many = sorted([self, other], key=len)
        first = np.searchsorted(many.end, few.start, side="right")
        counts = np.searchsorted(many.start, few.end) - first
        few_rows = np.repeat(np.arange(len(few)), counts)
        many_rows = np.arange(len(few_rows)) + (first - np.cumsum(counts) + counts)[few_rows]
        return Intervals(
            np.maximum(few.start[few_rows], many.start[many_rows]),
            np.minimum(few.end[few_rows], many.end[many_rows]),
        )

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not len(self) or not len(other):
            return self
        return self & Intervals(np.append(-_FOREVER, other.end), np.append(other.start, _FOREVER))

    @property
    def lengths(self) -> Integers:
        """The length of each interval, in nanoseconds."""
        return self.end - self.start

    @cached_property
    def total(self) -> int:
        """The summed length of the intervals, in nanoseconds."""
        return int(self.lengths.sum())

    def gaps(self) -> "Intervals":
        """Return the gaps between consecutive intervals."""
        return Intervals(self.end[:-1], self.start[1:])

    def overlap_with_each(self, start: Integers, end: Integers) -> Integers:
        """Return how many nanoseconds of this set lie in each of the given intervals."""
        if not len(self) or not len(start):
            return np.zeros_like(start)
        first = np.maximum(self._last_started_by(start), 0)
        since = np.maximum(start, self.start.take(first))
        shared: Integers = np.maximum(np.minimum(end, self.end.take(first)) - since, 0)
        # Most events are short, and only the rest need a search for their end.
        if len(far := np.flatnonzero(end > self.start.take(first + 1, mode="clip"))):
            shared[far] = self._total_before(end[far]) - self._total_before(start[far])
        return shared

    def overlap_ns(self, other: "Intervals") -> int:
        """Return the length of the intersection with another set, without building it."""
        few, many = sorted([self, other], key=len)
        return int(many.overlap_with_each(few.start, few.end).sum())

    @cached_property
    def _running_total(self) -> Integers:
        return np.cumsum(self.lengths)

    def _last_started_by(self, times: Integers) -> Integers:
        # Times often lie close together, and a short search stays in the processor's cache.
        low, high = np.searchsorted(self.start, [times.min(), times.max()], side="right")
        near = self.start[low:high]
        if len(near) > len(times) or (times[1:] < times[:-1]).any():
            last: Integers = np.searchsorted(near, times, side="right") + (low - 1)
            return last
        counts = np.diff(np.searchsorted(times, near), prepend=0, append=len(times))
        return np.repeat(np.arange(low - 1, high), counts)

    def _total_before(self, times: Integers) -> Integers:
        times = np.maximum(times, self.start[0])
        last = self._last_started_by(times)
        before: Integers = self._running_total[last] - np.maximum(self.end[last] - times, 0)
        return before
