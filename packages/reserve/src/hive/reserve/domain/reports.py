"""Usage reports, and the entries of the audit log."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple, get_args

from hive.core import InputError
from hive.reserve.domain.history import DownsampleRule
from hive.reserve.domain.spans import DAY, HOUR, Span, moment, tick

QUARTER = HOUR // 4
"""The length of a new usage record. Every time zone's offset from UTC is a multiple of it."""
USAGE_DOWNSAMPLING = (DownsampleRule(QUARTER, 8 * DAY, HOUR), DownsampleRule(HOUR, 40 * DAY, DAY))
USAGE_STEPS = (QUARTER, HOUR, DAY)

NOBODY = ""
"""The user under whom a GPU's time is recorded as idle while it is neither booked nor in use."""

FIGURES = ("booked", "used", "idle", "unwatched", "unbooked")

By = Literal["user", "group", "node"]


class UsageKey(NamedTuple):
    """What usage is recorded under: a user, a node, and whether the GPUs are simulated."""

    user: str
    node_id: str
    simulated: bool


@dataclass
class UsageTotals:
    """Sums of GPU time, in GPU-microseconds."""

    booked: int = 0
    used: int = 0
    idle: int = 0
    unbooked: int = 0
    priced: int = 0
    """The part of `idle` in which its node had a price."""
    cost: float = 0.0
    """The cost of the `priced` time, in US dollars."""

    @classmethod
    def idling(cls, time: int, price: float | None) -> "UsageTotals":
        """Return the totals for some idle time. `price` is per GPU-hour, or None if unknown."""
        if price is None:
            return cls(idle=time)
        return cls(idle=time, priced=time, cost=time * price / HOUR)

    def add(self, other: "UsageTotals") -> None:
        """Add other totals to these, in place."""
        self.booked += other.booked
        self.used += other.used
        self.idle += other.idle
        self.unbooked += other.unbooked
        self.priced += other.priced
        self.cost += other.cost


class Record(NamedTuple):
    """The usage that the watcher recorded under one key in a quarter hour, an hour or a day."""

    party: UsageKey
    span: Span
    totals: UsageTotals


class BookedTime:
    """Prefix sums over holds, which give the booked GPU time of any span quickly."""

    def __init__(self, holds: Sequence[Span] = ()) -> None:
        self._starts, self._ends = (sorted(hold[side] for hold in holds) for side in (0, 1))
        self._start_sums = list(accumulate(self._starts, initial=0))
        self._end_sums = list(accumulate(self._ends, initial=0))

    def within(self, span: Span) -> int:
        """Return the GPU time that the holds cover within the span."""
        return self._before(span[1]) - self._before(span[0])

    def _before(self, at: int) -> int:
        started, ended = bisect_left(self._starts, at), bisect_left(self._ends, at)
        return (started * at - self._start_sums[started]) - (ended * at - self._end_sums[ended])


def share_of(record: Record, period: Span, booked: BookedTime, now: int) -> UsageTotals:
    """Return the part of a record that falls into the period.

    Used and idle time are divided in proportion to the booked time, so neither lands where nothing
    was booked. Other time is spread evenly. The shares of adjacent periods add up exactly.
    """
    start, end = record.span[0], min(record.span[1], now)
    first, last = (min(max(edge, start), end) for edge in period)
    by_clock = first - start, last - start, end - start
    by_booking = by_clock
    if whole := booked.within((start, end)):
        by_booking = booked.within((start, first)), booked.within((start, last)), whole

    def share(time: int, weights: tuple[int, int, int]) -> int:
        before, through, total = weights
        return time * through // total - time * before // total

    totals = record.totals
    return UsageTotals(
        used=share(totals.used, by_booking),
        idle=share(totals.idle, by_booking),
        unbooked=share(totals.unbooked, by_clock),
        priced=share(totals.priced, by_booking),
        cost=totals.cost * (by_booking[1] - by_booking[0]) / by_booking[2],
    )


@dataclass(frozen=True, kw_only=True)
class UsageRow:
    """The usage of one user, group or node, in GPU-hours.

    Booked time is divided into used, idle and unwatched time.
    """

    name: str | None
    """The user, group or node. None stands for unknown owners, or for users in no group."""
    simulated: bool
    booked: float
    used: float
    idle: float
    unwatched: float
    unbooked: float
    free: float = 0.0
    """The time in which a node's GPUs were neither booked nor in use. Only nodes have any."""
    idle_cost: float | None = None
    """What the idle and the free hours cost in US dollars, or None if that is unknown."""

    def figures(self) -> dict[str, float]:
        """Return the GPU-hours that `FIGURES` names, rounded for output."""
        return {name: round(getattr(self, name), 6) for name in FIGURES}


@dataclass(frozen=True, kw_only=True)
class ReportPart:
    """The usage of one day, week or month, as far as that lies within its report's period."""

    start: datetime
    end: datetime
    rows: tuple[UsageRow, ...]


@dataclass(frozen=True, kw_only=True)
class Report:
    """The GPU usage of a period, by user, group or node."""

    start: datetime
    end: datetime
    by: By
    rows: tuple[UsageRow, ...]
    parts: tuple[ReportPart, ...] = ()
    """The period by day, week or month, if that was asked for. Their rows add up to `rows`."""


def summed(
    usage: Mapping[UsageKey, UsageTotals],
    names: Callable[[UsageKey], Iterable[str | None]],
    prices: Mapping[str, float],
) -> list[UsageRow]:
    """Add up usage into report rows, largest first. Simulated GPUs get rows of their own.

    `names` gives the rows that a key counts towards. `prices` has the current price of a GPU-hour
    by node id, for idle time that was recorded without a price.
    """
    priced_nodes = prices.keys() | {
        source.node_id for source, total in usage.items() if total.priced
    }
    sums = defaultdict[tuple[str | None, bool], UsageTotals](UsageTotals)
    free = defaultdict[tuple[str | None, bool], int](int)
    priced_rows = set()
    for source, totals in usage.items():
        rest = UsageTotals.idling(totals.idle - totals.priced, prices.get(source.node_id))
        whole = replace(totals, priced=totals.priced + rest.priced, cost=totals.cost + rest.cost)
        was_watched = totals.used or totals.idle or totals.unbooked
        for key in ((name, source.simulated) for name in names(source)):
            sums[key].add(whole)
            if source.user == NOBODY:
                free[key] += totals.idle
            if was_watched and source.node_id in priced_nodes:
                priced_rows.add(key)
    rows = (
        _row(*key, total, free[key], has_price=key in priced_rows) for key, total in sums.items()
    )
    return sorted(rows, key=lambda row: (row.simulated, -row.booked - row.unbooked, row.name or ""))


def _row(
    name: str | None, simulated: bool, totals: UsageTotals, free: int, *, has_price: bool
) -> UsageRow:
    """Return a report row. `free` is the part of the idle time that nobody had booked."""
    idle = totals.idle - free
    return UsageRow(
        name=name,
        simulated=simulated,
        booked=totals.booked / HOUR,
        used=totals.used / HOUR,
        idle=idle / HOUR,
        unwatched=max(totals.booked - totals.used - idle, 0) / HOUR,
        unbooked=totals.unbooked / HOUR,
        free=free / HOUR,
        idle_cost=round(totals.cost, 6) if has_price and totals.priced == totals.idle else None,
    )


MAX_PARTS = 400

Per = Literal["day", "week", "month"]


def split_period(period: Span, per: Per, zone: tzinfo) -> list[Span]:
    """Split a period into consecutive days, weeks or months.

    A week begins on Monday. The first and the last part are cut to the period.
    """
    if per not in get_args(Per):
        raise InputError(
            f"A period cannot be split per '{per}'.", remedy="Choose day, week or month."
        )
    start, end = period
    edges, day = [start], moment(start).astimezone(zone).date()
    while edges[-1] < end:
        if len(edges) > MAX_PARTS:
            raise InputError(
                f"The period has more than the limit of {MAX_PARTS} {per}s.",
                remedy="Choose a shorter period, or longer parts.",
            )
        day = _next(day, per)
        # If daylight saving skips midnight, this is the moment at which the clocks change.
        midnight = tick(datetime.combine(day, time(), zone))
        if midnight > edges[-1]:
            edges.append(min(midnight, end))
    return list(pairwise(edges))


def _next(day: date, per: Per) -> date:
    """Return the first date of the day, week or month that follows the one of this date."""
    if per == "month":
        return (day.replace(day=1) + timedelta(days=31)).replace(day=1)
    return day + timedelta(days=7 - day.weekday() if per == "week" else 1)


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    """One entry of the audit log: who did what to which subject, and when."""

    id: int
    at: datetime
    user: str
    action: str
    """A verb, such as `book`, `cancel`, `add` or `remove`."""
    subject: str
    """What was acted on, such as `booking:12`, `user:ann` or `grant:nights`."""
    detail: str
