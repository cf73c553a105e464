"""Which rules apply to each user, and the times at which their grants let them book."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from hive.reserve.domain.bookings import Booking, Hold, remaining
from hive.reserve.domain.rules import Audience, Grant, Limit, Quota, Rules, WeeklyHours
from hive.reserve.domain.spans import DAY, Span, clipped, gaps, moment, span, ticks


@dataclass(frozen=True, kw_only=True)
class UserRules:
    """The rules that apply to one user."""

    grants: tuple[Grant, ...] | None
    """The user's grants. None means that the calendar has no grants, so none is needed."""
    limits: tuple[Limit, ...]
    quotas: tuple[Quota, ...]


class Policy:
    """A calendar's rules, indexed to answer questions about one user."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.admins = tuple(user.name for user in rules.users if user.role == "admin")
        self.default_groups = tuple(group.name for group in rules.groups if group.default)
        self._groups = {user.name: user.groups for user in rules.users}

    def applies(self, audience: Audience, user: str) -> bool:
        """Return whether the user is in the audience. An unknown user is in the default groups."""
        return audience.includes(user, self._groups.get(user, self.default_groups))

    def terms(self, user: str) -> UserRules:
        """Return the grants, limits and quotas that apply to the user."""
        rules = self.rules
        grants = tuple(grant for grant in rules.grants if self.applies(grant.audience, user))
        return UserRules(
            grants=grants if rules.grants else None,
            limits=tuple(limit for limit in rules.limits if self.applies(limit.audience, user)),
            quotas=tuple(quota for quota in rules.quotas if self.applies(quota.audience, user)),
        )

    def covers(self, booking: Booking) -> bool:
        """Return whether the rest of the booking lies within its holder's grants."""
        return not any(self.closed(booking.user, booking.as_of, h) for h in remaining(booking))

    def closed(self, user: str, now: datetime, hold: Hold) -> list[Span]:
        """Return the parts of a hold, from now on, that no grant of the user allows."""
        if (grants := self.terms(user).grants) is None:
            return []
        covering = [grant for grant in grants if grant.hardware.includes(hold.gpu)]
        return not_granted(covering, span(max(hold.start, now), hold.end))


_WEEKDAY_OF_EPOCH = 3  # 1970 began on a Thursday.


def not_granted(grants: Sequence[Grant], within: Span) -> list[Span]:
    """Return the parts of `within` that none of the grants covers."""
    if any(not (grant.hours or grant.start or grant.end) for grant in grants):
        return []
    return gaps([part for grant in grants for part in _granted(grant, within)], within)


def _granted(grant: Grant, within: Span) -> list[Span]:
    valid = clipped([span(grant.start, grant.end)], within)
    return _open_spans(grant.hours, valid[0]) if valid and grant.hours else valid


def _open_spans(all_hours: Sequence[WeeklyHours], within: Span) -> list[Span]:
    """Return the parts of `within` that lie in the weekly hours.

    Hours follow the wall clock: a repeated hour counts twice, and a skipped one not at all.
    """
    return [
        part
        for hours in all_hours
        for piece, offset in _constant_offset_spans(ZoneInfo(hours.zone), within)
        for part in clipped(_openings(hours, piece, offset), piece)
    ]


def _openings(hours: WeeklyHours, piece: Span, offset: int) -> Iterator[Span]:
    opens = _since_midnight(hours.start)
    length = (_since_midnight(hours.end) - opens) % DAY or DAY
    for day in range((piece[0] + offset) // DAY - 1, (piece[1] + offset) // DAY + 1):
        if (day + _WEEKDAY_OF_EPOCH) % 7 + 1 in hours.days:
            start = day * DAY + opens - offset
            yield start, start + length


def _constant_offset_spans(zone: ZoneInfo, within: Span) -> Iterator[tuple[Span, int]]:
    """Yield pieces of up to a day in which the zone's UTC offset is constant, with that offset."""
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
