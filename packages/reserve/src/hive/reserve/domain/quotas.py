"""Whether a quota has room for one more booking, and if not, when it will."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from hive.reserve.domain.placement import avoiding
from hive.reserve.domain.rules import Quota
from hive.reserve.domain.spans import DAY, HOUR, NEVER, Span, edges, moment, overlap, tick

Use = tuple[int, int, int]
"""The start and end of one GPU's hold, and the time at which its booking was made."""


@dataclass(frozen=True, kw_only=True)
class Demand:
    """The booking to check against a quota: its GPU count, its length and when it was made."""

    gpus: int
    length: int
    made_at: int


@dataclass(frozen=True, kw_only=True)
class Excess:
    """How a booking would exceed a quota."""

    quota: Quota
    week: Span | None
    """The week whose GPU-hours it would exceed. None means that it has too many GPUs at once."""
    used: float
    asked: float
    retry_at: int
    """The next start that is worth trying. Every earlier one exceeds the quota too."""


class Allowance:
    """One quota, checked against what its audience has booked.

    An excess that lies wholly in the past does not count against a new booking.
    """

    def __init__(self, quota: Quota, uses: Iterable[Use], demand: Demand, *, now: int) -> None:
        self._quota, self._demand, self._now = quota, demand, now
        self._zone = ZoneInfo(quota.zone)
        self._spans = [
            (start, end) for start, end, made_at in uses if not self._exempt(start, end, made_at)
        ]

    def fit(self, start: int) -> int:
        """Return `start` if the quota allows it, or else the next start to try, as a `Fit`."""
        return excess.retry_at if (excess := self.excess(start)) else start

    def excess(self, start: int) -> Excess | None:
        """Return how a booking from `start` on would exceed the quota, or None if it would not."""
        end = start + self._demand.length
        if self._exempt(start, end, self._demand.made_at):
            return None
        return self._at_once((max(start, self._now), end)) or self._weekly((start, end))

    def _at_once(self, wanted: Span) -> Excess | None:
        if self._quota.gpus is None:
            return None
        asked, room = self._demand.gpus, self._quota.gpus - self._demand.gpus
        overlapping = [
            (start, end) for start, end in self._spans if start < wanted[1] and end > wanted[0]
        ]
        if len(overlapping) <= room:
            return None
        levels = [(part, level) for part, level in _levels(overlapping) if overlap(part, wanted)]
        crowded = [part for part, level in levels if level > room]
        if room >= 0 and not crowded:
            return None
        retry_at = NEVER if room < 0 else avoiding(edges(crowded), self._demand.length)(wanted[0])
        used = max((level for _, level in levels), default=0)
        return Excess(quota=self._quota, week=None, used=used, asked=asked, retry_at=retry_at)

    def _weekly(self, wanted: Span) -> Excess | None:
        if self._quota.gpu_hours is None:
            return None
        allowed, gpus = round(self._quota.gpu_hours * HOUR), self._demand.gpus
        for week in weeks(self._zone, (max(wanted[0], self._now), wanted[1])):
            used, asked = _total_within(self._spans, week), overlap(wanted, week) * gpus
            if used + asked > allowed:
                # From here on, only what is left of the allowance falls into this week.
                retry_at = week[1] - max(allowed - used, 0) // gpus
                return Excess(
                    quota=self._quota,
                    week=week,
                    used=used / HOUR,
                    asked=asked / HOUR,
                    retry_at=retry_at,
                )
        return None

    def _exempt(self, start: int, end: int, made_at: int) -> bool:
        return (
            self._quota.exempt_same_day
            and end - start <= DAY
            and start - made_at < 2 * DAY  # This spares most bookings the date conversion.
            and _date(self._zone, start) == _date(self._zone, made_at)
        )


def counted_span(quota: Quota, within: Span) -> Span:
    """Return the period whose bookings decide whether the quota has room in `within`."""
    if quota.gpu_hours is None:
        return within
    whole = list(weeks(ZoneInfo(quota.zone), within))
    return whole[0][0], whole[-1][1]


def weeks(zone: ZoneInfo, within: Span) -> Iterator[Span]:
    """Yield each week, from Monday to Sunday, that overlaps `within`."""
    day = _date(zone, within[0])
    monday = day - timedelta(days=day.weekday())
    start = _midnight(zone, monday)
    while start < within[1]:
        monday += timedelta(weeks=1)
        end = _midnight(zone, monday)
        yield start, end
        start = end


def _total_within(spans: Iterable[Span], week: Span) -> int:
    first, last = week
    return sum(
        end - start if first <= start and end <= last else overlap((start, end), week)
        for start, end in spans
    )


def _levels(spans: Sequence[Span]) -> Iterator[tuple[Span, int]]:
    """Yield each stretch between two edges of the spans, with the number of spans that cover it."""
    steps = sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans])
    level = previous = 0
    for at, step in steps:
        if level and previous < at:
            yield (previous, at), level
        level, previous = level + step, at


def _date(zone: ZoneInfo, at: int) -> date:
    return moment(at).astimezone(zone).date()


def _midnight(zone: ZoneInfo, day: date) -> int:
    return tick(datetime.combine(day, time(), zone))
