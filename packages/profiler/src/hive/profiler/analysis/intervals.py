"""Sets of instants, as sorted intervals that do not touch."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hive.profiler.trace import Integers, Mask

_FOREVER = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Spans:
    start: Integers
    end: Integers

    @classmethod
    def covering(cls, start: Integers, end: Integers) -> "Spans":
        """The union of any intervals."""
        if not (lasting := start < end).all():
            start, end = start[lasting], end[lasting]
        if (start[1:] < start[:-1]).any():
            # A union does not depend on which end belongs to which start.
            start, end = np.sort(start, kind="stable"), np.sort(end, kind="stable")
        reach = np.maximum.accumulate(end)
        breaks = np.flatnonzero(start[1:] > reach[:-1])
        return cls(np.append(start[:1], start[breaks + 1]), np.append(reach[breaks], reach[-1:]))

    @classmethod
    def between(cls, start: int, end: int) -> "Spans":
        return cls.covering(np.array([start]), np.array([end]))

    @classmethod
    def union(cls, sets: Iterable["Spans"]) -> "Spans":
        filled = [spans for spans in sets if len(spans)]
        if len(filled) < 2:
            return filled[0] if filled else cls.between(0, 0)
        return cls.covering(
            np.concatenate([spans.start for spans in filled]),
            np.concatenate([spans.end for spans in filled]),
        )

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: Mask) -> "Spans":
        return Spans(self.start[chosen], self.end[chosen])

    def __or__(self, other: "Spans") -> "Spans":
        return Spans.union([self, other])

    def __and__(self, other: "Spans") -> "Spans":
        few, many = sorted([self, other], key=len)
        first = np.searchsorted(many.end, few.start, side="right")
        counts = np.searchsorted(many.start, few.end) - first
        ours = np.repeat(np.arange(len(few)), counts)
        theirs = np.arange(len(ours)) + (first - np.cumsum(counts) + counts)[ours]
        return Spans(
            np.maximum(few.start[ours], many.start[theirs]),
            np.minimum(few.end[ours], many.end[theirs]),
        )

    def __sub__(self, other: "Spans") -> "Spans":
        if not len(self) or not len(other):
            return self
        return self & Spans(np.append(-_FOREVER, other.end), np.append(other.start, _FOREVER))

    @property
    def lengths(self) -> Integers:
        return self.end - self.start

    @cached_property
    def total(self) -> int:
        return int(self.lengths.sum())

    def gaps(self) -> "Spans":
        return Spans(self.end[:-1], self.start[1:])

    def within(self, start: Integers, end: Integers) -> Integers:
        """How much of this lies in each of some intervals."""
        if not len(self) or not len(start):
            return np.zeros_like(start)
        first = np.maximum(self._last_begun(start), 0)
        since = np.maximum(start, self.start.take(first))
        shared: Integers = np.maximum(np.minimum(end, self.end.take(first)) - since, 0)
        # Most events are short, and only the rest need a search for their end.
        if len(far := np.flatnonzero(end > self.start.take(first + 1, mode="clip"))):
            shared[far] = self._before(end[far]) - self._before(start[far])
        return shared

    def shared_with(self, other: "Spans") -> int:
        few, many = sorted([self, other], key=len)
        return int(many.within(few.start, few.end).sum())

    @cached_property
    def _running_total(self) -> Integers:
        return np.cumsum(self.lengths)

    def _last_begun(self, times: Integers) -> Integers:
        # Times often lie close together, and a short search stays in the processor's cache.
        low, high = np.searchsorted(self.start, [times.min(), times.max()], side="right")
        near = self.start[low:high]
        if len(near) > len(times) or (times[1:] < times[:-1]).any():
            last: Integers = np.searchsorted(near, times, side="right") + (low - 1)
            return last
        counts = np.diff(np.searchsorted(times, near), prepend=0, append=len(times))
        return np.repeat(np.arange(low - 1, high), counts)

    def _before(self, times: Integers) -> Integers:
        times = np.maximum(times, self.start[0])
        last = self._last_begun(times)
        before: Integers = self._running_total[last] - np.maximum(self.end[last] - times, 0)
        return before
