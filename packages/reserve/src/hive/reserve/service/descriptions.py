"""Bookings and rules in words, for refusals and the audit log."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from hive.core import fold_names, format_duration, format_time, plural
from hive.reserve.domain.bookings import Booking, Hold, remaining
from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.nodes import fold_gpus
from hive.reserve.domain.rules import (
    Audience,
    Grant,
    Hardware,
    Limit,
    Maintenance,
    Quota,
    Rule,
    User,
    WeeklyHours,
)
from hive.reserve.domain.times import format_weekly

HOW_TO_GET_GPUS = (
    "Add your GPU machines with `hive nodes add`, or start a simulated sandbox with "
    "`hive cluster up`."
)
HOW_A_SERVER_GETS_GPUS = "An admin can give the server GPU machines with `hive reserve register`."
LEAVE_LOST_GPUS = (
    "Stop using a GPU once the booking has lost it, since others can then book it. A process that "
    "stays on their GPU counts as an intruder."
)

_MOST_PERIODS = 5


def period(start: datetime | None, end: datetime | None) -> str:
    """In UTC, since the log is read by others, and elsewhere."""
    ends = (("from", start), ("until", end))
    return _joined((f"{word} {utc(when)}" for word, when in ends if when), " ")


def booking(one: Booking) -> str:
    gpus = fold_gpus(hold.gpu for hold in remaining(one) or one.holds)
    title = f"'{one.title}'" if one.title else None
    return _joined([f"{gpus} for {one.user} {period(one.start, one.end)}", title])


def with_reason(detail: str, reason: str | None) -> str:
    return _joined([detail, reason], "; ")


def user(one: User) -> str:
    return _joined([one.role, one.email, f"in {', '.join(one.groups)}" if one.groups else None])


def rule(one: Rule, catalog: Catalog) -> str:
    if isinstance(one, Grant):
        terms = [hardware(one.hardware, catalog), period(one.start, one.end), hours(one.hours)]
    else:
        terms = _limit(one) if isinstance(one, Limit) else _quota(one)
    return f"for {audience(one.audience)}: {_joined(terms)}"


def maintenance(block: Maintenance, catalog: Catalog) -> str:
    where = hardware(block.hardware, catalog)
    return _joined([f"{where} {period(block.start, block.end)}", block.reason])


def hardware(which: Hardware, catalog: Catalog) -> str:
    if which.everything:
        return "every GPU"
    nodes = fold_names(catalog.nodes.get(node_id, node_id) for node_id in which.nodes)
    known = fold_gpus(which.beyond_its_nodes(catalog.gpus))
    unknown = (gpu_id for gpu_id in which.devices if gpu_id not in catalog.gpus)
    return _joined([nodes, known, *unknown], ",") or "no GPU"


def hours(all_hours: Iterable[WeeklyHours]) -> str:
    return _joined((f"{_weekly(one)} {one.zone}" for one in all_hours), " and ")


def _weekly(one: WeeklyHours) -> str:
    start, end = (clock.hour * 60 + clock.minute for clock in (one.start, one.end))
    return format_weekly(frozenset(day - 1 for day in one.days), start, end or 24 * 60)


def _limit(one: Limit) -> list[str]:
    bounds = (("long", one.max_duration), ("ahead", one.max_ahead))
    return [f"at most {format_duration(bound)} {word}" for word, bound in bounds if bound]


def _quota(one: Quota) -> list[str]:
    return [
        "" if one.gpus is None else f"{plural(one.gpus, 'GPU')} at once",
        "" if one.gpu_hours is None else f"{plural(one.gpu_hours, 'GPU-hour')} a week",
        "pooled" if one.pooled else "",
        "same-day bookings exempt" if one.exempt_same_day else "",
        one.zone,
    ]


def audience(whom: Audience) -> str:
    if whom.everyone:
        return "everyone"
    return _joined([*whom.users, *(f"group {name}" for name in whom.groups)]) or "nobody"


def utc(when: datetime) -> str:
    return when.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _joined(parts: Iterable[str | None], separator: str = ", ") -> str:
    return separator.join(filter(None, parts))


def when(moment: datetime) -> str:
    """Format a time with the watcher's zone, since the reader may be elsewhere."""
    return f"{format_time(moment)} {moment.astimezone():%Z}"


def holds(all_holds: Iterable[Hold], time: Callable[[datetime], str] = when) -> str:
    """Describe GPUs and their periods, naming together the GPUs that have the same one."""
    by_period = defaultdict(list)
    for hold in all_holds:
        by_period[hold.start, hold.end].append(hold.gpu)
    parts = [
        f"{fold_gpus(gpus)} from {time(start)} until {time(end)}"
        for (start, end), gpus in sorted(by_period.items())
    ]
    more = len(parts) - _MOST_PERIODS
    return "; ".join(parts[:_MOST_PERIODS]) + (f"; and {more:,} more" if more > 0 else "")


def ends(all_holds: Iterable[Hold], time: Callable[[datetime], str] = when) -> str:
    """Describe when each GPU's time ends, as in "a/[0-1] at 14:00 and a/2 at 16:00"."""
    by_end = defaultdict(list)
    for hold in all_holds:
        by_end[hold.end].append(hold.gpu)
    return " and ".join(f"{fold_gpus(gpus)} at {time(end)}" for end, gpus in sorted(by_end.items()))


def named(booking: Booking) -> str:
    return f"booking {booking.id}" + (f" ({booking.title})" if booking.title else "")
