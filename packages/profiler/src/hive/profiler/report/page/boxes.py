"""The boxes of the timeline: events, and blocks that stand for many short ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hive.profiler.report.excerpt import Excerpt, excerpt_of
from hive.profiler.report.lineup import Strip
from hive.profiler.trace import Integers, Kind, Mask


class Boxes(NamedTuple):
    """Those of one strip, in the order of its events."""

    name: Integers
    kind: Integers
    start_ns: Integers
    end_ns: Integers
    events: Integers
    busy_pct: Integers
    """How much of a block its events fill."""


def boxes_of(strips: Sequence[Strip], limit: int) -> tuple[list[Boxes], Excerpt | None]:
    """At most `limit` boxes, and three more for each strip. Without an excerpt, all are events."""
    if sum(map(len, strips)) <= limit:
        return [_events(strip, np.arange(len(strip))) for strip in strips], None
    # A landmark cuts blocks at both of its ends, so it may cost three boxes.
    excerpt = excerpt_of(strips, in_full=limit * 4 // 10, landmarks=limit // 10)
    spans = sum(int(strip.start_ns[-1] - strip.start_ns[0]) for strip in strips)
    width = spans // max(limit * 3 // 10, 1) + 1
    return [_summarized(strip, excerpt, width) for strip in strips], excerpt


def _events(strip: Strip, rows: Integers) -> Boxes:
    name, kind = strip.name[rows].astype(np.int64), strip.kind[rows].astype(np.int64)
    one = np.ones_like(rows)
    return Boxes(name, kind, strip.start_ns[rows], strip.end_ns[rows], one, 100 * one)


def _summarized(strip: Strip, excerpt: Excerpt, width_ns: int) -> Boxes:
    landmarks, kept = excerpt.landmarks(strip), excerpt.kept(strip)
    cuts = np.concatenate(
        [
            np.arange(strip.start_ns[0], strip.start_ns[-1] + 1, width_ns),
            strip.start_ns[landmarks],
            strip.end_ns[landmarks],
            [excerpt.start_ns - strip.source.offset_ns],
        ]
    )
    parts = [_events(strip, np.flatnonzero(kept))]
    if not kept.all():
        parts.append(_blocks(strip, ~kept, cuts))
    boxes = Boxes(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort((-boxes.end_ns, boxes.start_ns))
    return Boxes(*(column[order] for column in boxes))


def _blocks(strip: Strip, short: Mask, cuts: Integers) -> Boxes:
    """One for the short events between two cuts, with whatever lies inside them."""
    start, reach = strip.start_ns[short], strip.end_ns[short]
    np.maximum.accumulate(reach, out=reach)
    # The time that each adds to those before it, which is none for an event inside another.
    filled = reach.copy()
    filled[0] -= start[0]
    filled[1:] -= np.maximum(start[1:], reach[:-1])
    first = _outermost_from(start.searchsorted(cuts), reach)
    last = np.append(first[1:], len(start)) - 1
    kind = strip.kind[short]
    by_kind = np.zeros((len(Kind), len(first)), np.int64)
    for one in (one.value for one in Kind if one.value in kind):
        by_kind[one] = np.add.reduceat(filled * (kind == one), first)
    # So that events without a length have a kind too.
    by_kind[kind[first], np.arange(len(first))] += 1
    length = np.maximum(reach[last] - start[first], 1)
    return Boxes(
        name=strip.name[short][first].astype(np.int64),
        kind=by_kind.argmax(axis=0),
        start_ns=start[first],
        end_ns=reach[last],
        events=last - first + 1,
        busy_pct=np.ceil(np.add.reduceat(filled, first) / length * 100).astype(np.int64),
    )


def _outermost_from(rows: Integers, reach: Integers) -> Integers:
    """From each row on, the first event that lies in no earlier one. The very first is one too."""
    following = reach.searchsorted(reach[rows[rows > 0] - 1], side="right")
    return np.unique(np.append(following[following < len(reach)], 0))
