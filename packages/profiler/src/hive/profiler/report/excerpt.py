"""Which events to show of a profile that has more than a viewer can hold.

The longest give the shape of the whole recording. One stretch in full gives the detail, which in a
training job is much the same in every step.
"""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hive.profiler.report.lineup import Strip
from hive.profiler.trace import Integers, Kind, Mask

_BATCH_EVENTS = 2**20


@dataclass(frozen=True)
class Excerpt:
    start_ns: int
    end_ns: int
    """Every event that starts from `start_ns` until before this is kept."""
    cutoff_ns: int
    """So is every event that is longer than this."""
    all_steps: bool

    def stretch(self, strip: Strip) -> slice:
        return slice(strip.row_at(self.start_ns), strip.row_at(self.end_ns))

    def landmarks(self, strip: Strip) -> Mask:
        """The events that are kept wherever they lie."""
        long = strip.end_ns - strip.start_ns > self.cutoff_ns
        return long | (strip.kind == Kind.STEP) if self.all_steps else long

    def kept(self, strip: Strip) -> Mask:
        kept = self.landmarks(strip)
        kept[self.stretch(strip)] = True
        return kept


def excerpt_of(strips: Sequence[Strip], *, in_full: int, landmarks: int) -> Excerpt:
    """It keeps at most `in_full` + `landmarks` events."""
    steps = sum(int(np.count_nonzero(strip.kind == Kind.STEP)) for strip in strips)
    all_steps = steps <= landmarks // 2
    return Excerpt(
        *_stretch(strips, in_full),
        cutoff_ns=_cutoff(strips, landmarks - steps if all_steps else landmarks),
        all_steps=all_steps,
    )


def _stretch(strips: Sequence[Strip], events: int) -> tuple[int, int]:
    """From the start of a typical step or else the middle, or sooner if too little follows."""

    def before(time_ns: int) -> int:
        return sum(strip.row_at(time_ns) for strip in strips)

    def last_time_with(at_most: int) -> int:
        return bisect.bisect_right(times, at_most, key=before) - 1

    times = range(max(int(s.start_ns[-1]) + s.source.offset_ns for s in strips) + 2)
    total = sum(map(len, strips))
    start = next(_typical_steps(strips), None)
    if start is None:
        start = last_time_with(max(total - events, 0) // 2)
    start = min(start, last_time_with(max(total - events - 1, 0)) + 1)
    return start, last_time_with(before(start) + events)


def _typical_steps(strips: Sequence[Strip]) -> Iterator[int]:
    for strip in strips:
        if len(rows := np.flatnonzero(strip.kind == Kind.STEP)):
            by_length = np.argsort(strip.end_ns[rows] - strip.start_ns[rows], kind="stable")
            yield int(strip.start_ns[rows[by_length[len(rows) // 2]]]) + strip.source.offset_ns


def _cutoff(strips: Sequence[Strip], events: int) -> int:
    """The shortest time that at most so many events exceed."""
    longest, cutoff = np.empty(0, np.int64), -1
    for durations in _durations(strips):
        longest = np.append(longest, durations[durations > cutoff])
        if len(longest) > events:
            longest = np.partition(longest, -events - 1)[-events - 1 :]
            cutoff = int(longest[0])
    return cutoff


def _durations(strips: Sequence[Strip]) -> Iterator[Integers]:
    for strip in strips:
        for first in range(0, len(strip), _BATCH_EVENTS):
            rows = slice(first, first + _BATCH_EVENTS)
            yield strip.end_ns[rows] - strip.start_ns[rows]
