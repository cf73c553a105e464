"""Sets of time, in whole microseconds since 1970.

A search handles a few hundred thousand times, which as `datetime`s would cost more to make than
to search. Every span includes its start and not its end.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

Span = tuple[int, int]
Edges = list[int]
"""Many spans as one flat list, of a start and an end for each, in no particular order."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)

HOUR = 3_600_000_000
DAY = 24 * HOUR
NEVER = 2**62


def tick(when: datetime) -> int:
    return (when - _EPOCH) // _TICK


def ticks(duration: timedelta) -> int:
    return duration // _TICK


def moment(at: int) -> datetime:
    return _EPOCH + at * _TICK


def span(start: datetime | None, end: datetime | None) -> Span:
    """None leaves that side open."""
    return tick(start) if start else 0, tick(end) if end else NEVER


def overlap(one: Span, other: Span) -> int:
    return max(0, min(one[1], other[1]) - max(one[0], other[0]))


def edges(spans: Iterable[Span]) -> Edges:
    return [edge for one in spans for edge in one]


def paired(flat: Edges) -> list[Span]:
    return list(zip(flat[::2], flat[1::2], strict=True))


def merged(spans: Iterable[Span]) -> list[Span]:
    """Their union, as spans that are in order and do not touch."""
    union: list[Span] = []
    for start, end in sorted(spans):
        if union and start <= union[-1][1]:
            union[-1] = union[-1][0], max(end, union[-1][1])
        elif start < end:
            union.append((start, end))
    return union


def clipped(spans: Iterable[Span], within: Span) -> list[Span]:
    first, last = within
    return [(max(s[0], first), min(s[1], last)) for s in spans if overlap(s, within)]


def gaps(spans: Iterable[Span], within: Span) -> list[Span]:
    """The parts of `within` that none of the spans covers."""
    between = paired([within[0], *edges(merged(clipped(spans, within))), within[1]])
    return [(start, end) for start, end in between if start < end]
