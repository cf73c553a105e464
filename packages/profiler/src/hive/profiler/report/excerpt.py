"""Chooses what to show of a profile that has more events than a viewer can hold.

The longest events outline the whole recording. One window with every event gives the detail, which
in a training job is much the same in every step.
"""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hive.profiler.report.alignment import AlignedTrack
from hive.profiler.trace import Integers, Kind, Mask, MemoryUse

_BATCH_EVENTS = 2**20


@dataclass(frozen=True)
class Excerpt:
    """The rule for which events to keep.

    An event is kept if it starts in the window from `start_ns` to `end_ns`, if it is longer than
    `cutoff_ns`, or if it is a step and `all_steps` is set.
    """

    start_ns: int
    end_ns: int
    cutoff_ns: int
    all_steps: bool

    def window_rows(self, track: AlignedTrack) -> slice:
        """Return the rows of a track that start in the window."""
        return slice(track.row_at(self.start_ns), track.row_at(self.end_ns))

    def outline_mask(self, track: AlignedTrack) -> Mask:
        """Return a mask of the events that are kept even outside the window."""
        long = track.end_ns - track.start_ns > self.cutoff_ns
        return long | (track.kind == Kind.STEP) if self.all_steps else long

    def kept(self, track: AlignedTrack) -> Mask:
        """Return a mask of all the events of a track that are kept."""
        kept = self.outline_mask(track)
        kept[self.window_rows(track)] = True
        return kept


def choose_excerpt(tracks: Sequence[AlignedTrack], *, in_full: int, in_outline: int) -> Excerpt:
    """Return an excerpt with at most `in_full` events in its window and `in_outline` others."""
    steps = sum(int(np.count_nonzero(track.kind == Kind.STEP)) for track in tracks)
    all_steps = steps <= in_outline // 2
    return Excerpt(
        *_detail_window(tracks, in_full),
        cutoff_ns=_cutoff(tracks, in_outline - steps if all_steps else in_outline),
        all_steps=all_steps,
    )


def _detail_window(tracks: Sequence[AlignedTrack], events: int) -> tuple[int, int]:
    """Return a window that holds at most `events` events.

    It begins at a typical step, or else in the middle. It begins sooner if too few events follow.
    """

    def before(time_ns: int) -> int:
        return sum(track.row_at(time_ns) for track in tracks)

    def last_time_with(at_most: int) -> int:
        return bisect.bisect_right(times, at_most, key=before) - 1

    times = range(max(int(track.start_ns[-1]) + track.recording.offset_ns for track in tracks) + 2)
    total = sum(map(len, tracks))
    start = next(_typical_steps(tracks), None)
    if start is None:
        start = last_time_with(max(total - events, 0) // 2)
    start = min(start, last_time_with(max(total - events - 1, 0)) + 1)
    return start, last_time_with(before(start) + events)


def _typical_steps(tracks: Sequence[AlignedTrack]) -> Iterator[int]:
    for track in tracks:
        if len(rows := np.flatnonzero(track.kind == Kind.STEP)):
            by_length = np.argsort(track.end_ns[rows] - track.start_ns[rows], kind="stable")
            yield int(track.start_ns[rows[by_length[len(rows) // 2]]]) + track.recording.offset_ns


def _cutoff(tracks: Sequence[AlignedTrack], events: int) -> int:
    """Return the shortest duration that at most `events` events exceed."""
    longest, cutoff = np.empty(0, np.int64), -1
    for durations in _durations(tracks):
        longest = np.append(longest, durations[durations > cutoff])
        if len(longest) > events:
            longest = np.partition(longest, -events - 1)[-events - 1 :]
            cutoff = int(longest[0])
    return cutoff


def _durations(tracks: Sequence[AlignedTrack]) -> Iterator[Integers]:
    for track in tracks:
        for first in range(0, len(track), _BATCH_EVENTS):
            rows = slice(first, first + _BATCH_EVENTS)
            yield track.end_ns[rows] - track.start_ns[rows]


def downsample_memory(use: MemoryUse, points: int) -> tuple[Integers, Integers]:
    """Reduce a memory curve to about `points` points, and return their times and bytes.

    The lowest, highest and last value of each time slice are kept, so that no peak is lost.
    """
    time, size = use.time_ns, use.allocated_bytes
    if len(time) <= points:
        return time, size
    edges = np.linspace(time[0], time[-1], points // 3, endpoint=False)
    firsts = np.unique(np.append(time.searchsorted(edges[1:].astype(np.int64)), 0)).tolist()
    rows = {
        first + int(offset)
        for first, end in zip(firsts, [*firsts[1:], len(time)], strict=True)
        if len(part := size[first:end])
        for offset in (part.argmin(), part.argmax(), len(part) - 1)
    }
    return time[sorted(rows)], size[sorted(rows)]
