"""When grants let their audience book."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import time, timedelta
from zoneinfo import ZoneInfo

from hive.reserve.domain.rules import Grant, WeeklyHours
from hive.reserve.domain.spans import DAY, Span, clipped, gaps, moment, span, ticks

_WEEKDAY_OF_EPOCH = 3  # 1970 began on a Thursday.


def not_granted(grants: Sequence[Grant], within: Span) -> list[Span]:
    """The parts of `within` that lie outside the union of the grants."""
    if any(not (grant.hours or grant.start or grant.end) for grant in grants):
        return []
    return gaps([part for grant in grants for part in _granted(grant, within)], within)


def _granted(grant: Grant, within: Span) -> list[Span]:
    valid = clipped([span(grant.start, grant.end)], within)
    return _open(grant.hours, valid[0]) if valid and grant.hours else valid


def _open(all_hours: Sequence[WeeklyHours], within: Span) -> list[Span]:
    """Hours follow the wall clock: a repeated hour counts twice, and a skipped one not at all."""
    return [
        part
        for hours in all_hours
        for piece, offset in _steady_pieces(ZoneInfo(hours.zone), within)
        for part in clipped(_openings(hours, piece, offset), piece)
    ]


def _openings(hours: WeeklyHours, piece: Span, offset: int) -> Iterator[Span]:
    opens = _since_midnight(hours.start)
    length = (_since_midnight(hours.end) - opens) % DAY or DAY
    for day in range((piece[0] + offset) // DAY - 1, (piece[1] + offset) // DAY + 1):
        if (day + _WEEKDAY_OF_EPOCH) % 7 + 1 in hours.days:
            start = day * DAY + opens - offset
            yield start, start + length


def _steady_pieces(zone: ZoneInfo, within: Span) -> Iterator[tuple[Span, int]]:
    """Pieces of up to a day in which the zone's clocks are not changed, each with its offset."""
    start, end = within
    while start < end:
        offset, stop = _offset(zone, start), min(start + DAY, end)
        if _offset(zone, stop - 1) != offset:
            stop = _next_change(zone, start, stop)
        yield (start, stop), offset
        start = stop


def _next_change(zone: ZoneInfo, start: int, stop: int) -> int:
    before = _offset(zone, start)
    return start + bisect_left(range(start, stop), True, key=lambda at: _offset(zone, at) != before)


def _offset(zone: ZoneInfo, at: int) -> int:
    return ticks(moment(at).astimezone(zone).utcoffset() or timedelta())


def _since_midnight(clock: time) -> int:
    return ticks(timedelta(hours=clock.hour, minutes=clock.minute, seconds=clock.second))
