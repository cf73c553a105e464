"""GPU time: booked, and how it was used."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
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

    def add(self, other: "Tally") -> None:
        self.booked += other.booked
        self.used += other.used
        self.idle += other.idle
        self.unbooked += other.unbooked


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
    """In US dollars. None if some of the idle time is on a node whose price is unknown."""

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

    `prices` has that of one GPU-hour, by the node's id.
    """
    sums = defaultdict[tuple[str | None, bool], Tally](Tally)
    idle = defaultdict[tuple[str | None, bool], Counter[str]](Counter)
    for party, tally in tallies.items():
        for name in names(party):
            sums[name, party.simulated].add(tally)
            idle[name, party.simulated][party.node_id] += tally.idle
    rows = (
        UsageRow(
            name=name,
            simulated=simulated,
            booked=tally.booked / HOUR,
            used=tally.used / HOUR,
            idle=tally.idle / HOUR,
            unwatched=max(tally.booked - tally.used - tally.idle, 0) / HOUR,
            unbooked=tally.unbooked / HOUR,
            idle_cost=_cost(idle[name, simulated], prices),
        )
        for (name, simulated), tally in sums.items()
    )
    return sorted(rows, key=lambda row: (row.simulated, -row.booked - row.unbooked, row.name or ""))


def _cost(times: Mapping[str, int], prices: Mapping[str, float]) -> float | None:
    unpriced = times.keys() - prices.keys()
    if unpriced == times.keys() or any(times[node_id] for node_id in unpriced):
        return None
    return round(sum(time * prices.get(node_id, 0) for node_id, time in times.items()) / HOUR, 6)
