"""Arithmetic on periods of time, in whole microseconds since 1970.

A search handles a few hundred thousand times, which as `datetime`s would cost more to create than
to search. Every span includes its start and excludes its end.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

Span = tuple[int, int]
Edges = list[int]
"""Many spans as one flat list, with a start and an end for each. The spans are in any order."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)

HOUR = 3_600_000_000
DAY = 24 * HOUR
NEVER = 2**62


def tick(when: datetime) -> int:
    """Convert a time to microseconds since 1970."""
    return (when - _EPOCH) // _TICK


def ticks(duration: timedelta) -> int:
    """Convert a duration to microseconds."""
    return duration // _TICK


def moment(at: int) -> datetime:
    """Convert microseconds since 1970 to a time in UTC."""
    return _EPOCH + at * _TICK


def span(start: datetime | None, end: datetime | None) -> Span:
    """Return the span between two times. None leaves that side open."""
    return tick(start) if start else 0, tick(end) if end else NEVER


def overlap(first: Span, second: Span) -> int:
    """Return the length of time that two spans have in common."""
    return max(0, min(first[1], second[1]) - max(first[0], second[0]))


def edges(spans: Iterable[Span]) -> Edges:
    """Flatten spans into one list of their starts and ends."""
    return [edge for pair in spans for edge in pair]


def paired(flat: Edges) -> list[Span]:
    """Turn a flat list of starts and ends back into spans."""
    return list(zip(flat[::2], flat[1::2], strict=True))


def merged(spans: Iterable[Span]) -> list[Span]:
    """Return the union of the spans, as sorted spans that do not touch."""
    union: list[Span] = []
    for start, end in sorted(spans):
        if union and start <= union[-1][1]:
            union[-1] = union[-1][0], max(end, union[-1][1])
        elif start < end:
            union.append((start, end))
    return union


def clipped(spans: Iterable[Span], within: Span) -> list[Span]:
    """Return the parts of the spans that lie inside `within`."""
    first, last = within
    return [(max(s[0], first), min(s[1], last)) for s in spans if overlap(s, within)]


def gaps(spans: Iterable[Span], within: Span) -> list[Span]:
    """Return the parts of `within` that none of the spans covers."""
    between = paired([within[0], *edges(merged(clipped(spans, within))), within[1]])
    return [(start, end) for start, end in between if start < end]
