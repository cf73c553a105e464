"""The boxes that the timeline draws: single events, and blocks that merge many short ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hive.profiler.report.alignment import AlignedTrack
from hive.profiler.report.excerpt import Excerpt, choose_excerpt
from hive.profiler.trace import Integers, Kind, Mask


class Boxes(NamedTuple):
    """The boxes of one track as columns, in the order of its events."""

    name: Integers
    kind: Integers
    start_ns: Integers
    end_ns: Integers
    events: Integers
    busy_pct: Integers
    """The percentage of each box that its events fill."""


def make_boxes(tracks: Sequence[AlignedTrack], limit: int) -> tuple[list[Boxes], Excerpt | None]:
    """Return each track's boxes, and the excerpt if short events had to be merged.

    There are at most `limit` boxes, plus three for each track.
    """
    if sum(map(len, tracks)) <= limit:
        return [_events(track, np.arange(len(track))) for track in tracks], None
    # An outline event splits the blocks at both of its ends, so it may cost three boxes.
    excerpt = choose_excerpt(tracks, in_full=limit * 4 // 10, in_outline=limit // 10)
    spans = sum(int(track.start_ns[-1] - track.start_ns[0]) for track in tracks)
    width = spans // max(limit * 3 // 10, 1) + 1
    return [_summarized(track, excerpt, width) for track in tracks], excerpt


def _events(track: AlignedTrack, rows: Integers) -> Boxes:
    name, kind = track.name[rows].astype(np.int64), track.kind[rows].astype(np.int64)
    ones = np.ones_like(rows)
    return Boxes(name, kind, track.start_ns[rows], track.end_ns[rows], ones, 100 * ones)


def _summarized(track: AlignedTrack, excerpt: Excerpt, width_ns: int) -> Boxes:
    in_outline, kept = excerpt.outline_mask(track), excerpt.kept(track)
    cuts = np.concatenate(
        [
            np.arange(track.start_ns[0], track.start_ns[-1] + 1, width_ns),
            track.start_ns[in_outline],
            track.end_ns[in_outline],
            [excerpt.start_ns - track.recording.offset_ns],
        ]
    )
    parts = [_events(track, np.flatnonzero(kept))]
    if not kept.all():
        parts.append(_blocks(track, ~kept, cuts))
    boxes = Boxes(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort((-boxes.end_ns, boxes.start_ns))
    return Boxes(*(column[order] for column in boxes))


def _blocks(track: AlignedTrack, short: Mask, cuts: Integers) -> Boxes:
    """Merge the short events between each two cuts into one block, with those nested in them."""
    start, reach = track.start_ns[short], track.end_ns[short]
    np.maximum.accumulate(reach, out=reach)
    # The time that each event adds to the earlier ones, which is zero for a nested event.
    filled = reach.copy()
    filled[0] -= start[0]
    filled[1:] -= np.maximum(start[1:], reach[:-1])
    first = _next_outermost(start.searchsorted(cuts), reach)
    last = np.append(first[1:], len(start)) - 1
    kind = track.kind[short]
    by_kind = np.zeros((len(Kind), len(first)), np.int64)
    for value in (member.value for member in Kind if member.value in kind):
        by_kind[value] = np.add.reduceat(filled * (kind == value), first)
    # Adding 1 gives a kind to a block whose events all have zero length.
    by_kind[kind[first], np.arange(len(first))] += 1
    length = np.maximum(reach[last] - start[first], 1)
    return Boxes(
        name=track.name[short][first].astype(np.int64),
        kind=by_kind.argmax(axis=0),
        start_ns=start[first],
        end_ns=reach[last],
        events=last - first + 1,
        busy_pct=np.ceil(np.add.reduceat(filled, first) / length * 100).astype(np.int64),
    )


def _next_outermost(rows: Integers, reach: Integers) -> Integers:
    """Return row 0, and the first event at or after each row that is nested in no other."""
    following = reach.searchsorted(reach[rows[rows > 0] - 1], side="right")
    return np.unique(np.append(following[following < len(reach)], 0))
