"""Describes bookings and rules in words, for refusals, notices and the audit log."""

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

_MAX_PERIODS = 5


def period(start: datetime | None, end: datetime | None) -> str:
    """Describe a period in UTC, since the audit log is read in other time zones too."""
    ends = (("from", start), ("until", end))
    return _joined((f"{word} {utc(when)}" for word, when in ends if when), " ")


def booking(item: Booking) -> str:
    """Describe a booking's GPUs, holder, period and title."""
    gpus = fold_gpus(hold.gpu for hold in remaining(item) or item.holds)
    title = f"'{item.title}'" if item.title else None
    return _joined([f"{gpus} for {item.user} {period(item.start, item.end)}", title])


def with_reason(detail: str, reason: str | None) -> str:
    """Append a reason, if there is one, to the detail of an audit entry."""
    return _joined([detail, reason], "; ")


def user(account: User) -> str:
    """Describe a user's role, mail address and groups."""
    return _joined(
        [account.role, account.email, f"in {', '.join(account.groups)}" if account.groups else None]
    )


def rule(item: Rule, catalog: Catalog) -> str:
    """Describe whom a grant, limit or quota applies to, and what it allows."""
    if isinstance(item, Grant):
        terms = [hardware(item.hardware, catalog), period(item.start, item.end), hours(item.hours)]
    else:
        terms = _limit(item) if isinstance(item, Limit) else _quota(item)
    return f"for {audience(item.audience)}: {_joined(terms)}"


def maintenance(item: Maintenance, catalog: Catalog) -> str:
    """Describe the hardware, period and reason of maintenance."""
    where = hardware(item.hardware, catalog)
    return _joined([f"{where} {period(item.start, item.end)}", item.reason])


def hardware(selection: Hardware, catalog: Catalog) -> str:
    """Name the nodes and GPUs, using the id of any that the catalog lacks."""
    if selection.everything:
        return "every GPU"
    nodes = fold_names(catalog.nodes.get(node_id, node_id) for node_id in selection.nodes)
    known = fold_gpus(selection.devices_outside_nodes(catalog.gpus))
    unknown = (gpu_id for gpu_id in selection.devices if gpu_id not in catalog.gpus)
    return _joined([nodes, known, *unknown], ",") or "no GPU"


def hours(all_hours: Iterable[WeeklyHours]) -> str:
    """Describe weekly hours, each with its time zone."""
    return _joined((f"{_weekly(weekly)} {weekly.zone}" for weekly in all_hours), " and ")


def _weekly(weekly: WeeklyHours) -> str:
    start, end = (clock.hour * 60 + clock.minute for clock in (weekly.start, weekly.end))
    return format_weekly(frozenset(day - 1 for day in weekly.days), start, end or 24 * 60)


def _limit(limit: Limit) -> list[str]:
    bounds = (("long", limit.max_duration), ("ahead", limit.max_ahead))
    return [f"at most {format_duration(bound)} {word}" for word, bound in bounds if bound]


def _quota(quota: Quota) -> list[str]:
    return [
        "" if quota.gpus is None else f"{plural(quota.gpus, 'GPU')} at once",
        "" if quota.gpu_hours is None else f"{plural(quota.gpu_hours, 'GPU-hour')} a week",
        "pooled" if quota.pooled else "",
        "same-day bookings exempt" if quota.exempt_same_day else "",
        quota.zone,
    ]


def audience(whom: Audience) -> str:
    """Name the users and groups that a rule applies to."""
    if whom.everyone:
        return "everyone"
    return _joined([*whom.users, *(f"group {name}" for name in whom.groups)]) or "nobody"


def utc(when: datetime) -> str:
    """Format a time in ISO 8601, in UTC and to the second."""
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
    more = len(parts) - _MAX_PERIODS
    return "; ".join(parts[:_MAX_PERIODS]) + (f"; and {more:,} more" if more > 0 else "")


def ends(all_holds: Iterable[Hold], time: Callable[[datetime], str] = when) -> str:
    """Describe when each GPU's time ends, as in "a/[0-1] at 14:00 and a/2 at 16:00"."""
    by_end = defaultdict(list)
    for hold in all_holds:
        by_end[hold.end].append(hold.gpu)
    return " and ".join(f"{fold_gpus(gpus)} at {time(end)}" for end, gpus in sorted(by_end.items()))


def named(booking: Booking) -> str:
    """Name a booking by its id and title, as in "booking 3 (training)"."""
    return f"booking {booking.id}" + (f" ({booking.title})" if booking.title else "")
