"""GPU time: booked, and how it was used."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, NamedTuple

from hive.reserve.domain.spans import DAY, HOUR

HOURLY_FOR = 40 * DAY
"""Older use is kept by the day."""

FIGURES = ("booked", "used", "idle", "unwatched", "unbooked")

By = Literal["user", "group", "node"]


class Party(NamedTuple):
    user: str
    node_id: str
    simulated: bool


@dataclass
class Tally:
    """In microseconds of one GPU."""

    booked: int = 0
    used: int = 0
    idle: int = 0
    unbooked: int = 0
    priced: int = 0
    """The part of `idle` in which its node had a price."""
    cost: float = 0.0
    """Of that part, in US dollars."""

    @classmethod
    def idling(cls, time: int, price: float | None) -> "Tally":
        """`price` is that of a GPU-hour."""
        if price is None:
            return cls(idle=time)
        return cls(idle=time, priced=time, cost=time * price / HOUR)

    def add(self, other: "Tally") -> None:
        self.booked += other.booked
        self.used += other.used
        self.idle += other.idle
        self.unbooked += other.unbooked
        self.priced += other.priced
        self.cost += other.cost


@dataclass(frozen=True, kw_only=True)
class UsageRow:
    """In GPU-hours. What was booked is used, idle or unwatched."""

    name: str | None
    """None stands for the processes of unknown owners, and for the users who are in no group."""
    simulated: bool
    booked: float
    used: float
    idle: float
    unwatched: float
    unbooked: float
    idle_cost: float | None = None
    """In US dollars. None if the price of some of the idle time is unknown."""

    def figures(self) -> dict[str, float]:
        return {name: round(getattr(self, name), 6) for name in FIGURES}


@dataclass(frozen=True, kw_only=True)
class Report:
    start: datetime
    end: datetime
    by: By
    rows: tuple[UsageRow, ...]


def summed(
    tallies: Mapping[Party, Tally],
    names: Callable[[Party], Iterable[str | None]],
    prices: Mapping[str, float],
) -> list[UsageRow]:
    """The largest first. Simulated GPUs get rows of their own.

    `prices` has today's of a GPU-hour by the node's id, for idle time that was recorded with none.
    """
    priced_nodes = prices.keys() | {party.node_id for party, one in tallies.items() if one.priced}
    sums = defaultdict[tuple[str | None, bool], Tally](Tally)
    priced_rows = set()
    for party, tally in tallies.items():
        rest = Tally.idling(tally.idle - tally.priced, prices.get(party.node_id))
        whole = replace(tally, priced=tally.priced + rest.priced, cost=tally.cost + rest.cost)
        for name in names(party):
            sums[name, party.simulated].add(whole)
            if party.node_id in priced_nodes:
                priced_rows.add((name, party.simulated))
    rows = (_row(*key, tally, has_price=key in priced_rows) for key, tally in sums.items())
    return sorted(rows, key=lambda row: (row.simulated, -row.booked - row.unbooked, row.name or ""))


def _row(name: str | None, simulated: bool, tally: Tally, *, has_price: bool) -> UsageRow:
    return UsageRow(
        name=name,
        simulated=simulated,
        booked=tally.booked / HOUR,
        used=tally.used / HOUR,
        idle=tally.idle / HOUR,
        unwatched=max(tally.booked - tally.used - tally.idle, 0) / HOUR,
        unbooked=tally.unbooked / HOUR,
        idle_cost=round(tally.cost, 6) if has_price and tally.priced == tally.idle else None,
    )
