"""GPU-hours over a period."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, tzinfo

from hive.core import InputError, Node, format_time
from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.nodes import UNKNOWN_USER
from hive.reserve.domain.reports import (
    NOBODY,
    BookedTime,
    By,
    Party,
    Per,
    Report,
    ReportPart,
    Tally,
    share_of,
    split_period,
    summed,
)
from hive.reserve.domain.spans import DAY, Span, moment, span, tick
from hive.reserve.store.database import Transaction


def report(
    tx: Transaction,
    start: datetime,
    end: datetime | None,
    nodes: Iterable[Node],
    *,
    by: By,
    per: Per | None,
    zone: tzinfo,
) -> Report:
    """Return the usage of exactly this period, as far as it has passed."""
    if start >= tx.now:
        raise InputError(f"The start, {format_time(start)}, is in the future.")
    first, last = whole = span(start, min(end or tx.now, tx.now))
    names, prices = _names(tx, by), gpu_prices(nodes, tx.registry.catalog())
    # A record that an edge of the period cuts reaches up to a day beyond it.
    holds = tx.usage.holds((first - DAY, last + DAY))
    booked = {party: BookedTime(own) for party, own in holds.items()}
    parts, total = [], defaultdict[Party, Tally](Tally)
    for part in split_period(whole, per, zone) if per else [whole]:
        tallies = _tallies(tx, part, booked)
        for party, tally in tallies.items():
            total[party].add(tally)
        if per:
            rows = tuple(summed(tallies, names, prices))
            parts.append(ReportPart(start=moment(part[0]), end=moment(part[1]), rows=rows))
    rows = tuple(summed(total, names, prices))
    return Report(start=moment(first), end=moment(last), by=by, rows=rows, parts=tuple(parts))


def gpu_prices(nodes: Iterable[Node], catalog: Catalog) -> dict[str, float]:
    """A node's price is shared evenly by its GPUs, of which a split one counts as its slices."""
    split = {gpu.parent for gpu in catalog.present}
    counts = Counter(gpu.node_id for gpu in catalog.present if gpu.id not in split)
    return {
        node.id: node.hourly_price / counts[node.id]
        for node in nodes
        if node.hourly_price is not None and counts[node.id]
    }


def _tallies(
    tx: Transaction, period: Span, booked: Mapping[Party, BookedTime]
) -> dict[Party, Tally]:
    tallies = defaultdict(Tally, tx.usage.inside(period))
    for record in tx.usage.cut_by(period):
        own = booked.get(record.party) or BookedTime()
        tallies[record.party].add(share_of(record, period, own, tick(tx.now)))
    for party, own in booked.items():
        if time := own.within(period):
            tallies[party].booked = time
    return {party: tally for party, tally in tallies.items() if tally != Tally()}


def _names(tx: Transaction, by: By) -> Callable[[Party], Iterable[str | None]]:
    """Return a function that names the rows in which a party counts."""
    if by == "node":
        nodes = tx.registry.catalog().nodes
        return lambda party: [nodes.get(party.node_id, party.node_id)]
    if by == "user":
        special: dict[str, list[str | None]] = {NOBODY: [], UNKNOWN_USER: [None]}
        return lambda party: special.get(party.user, [party.user])
    if by != "group":
        raise InputError(f"A report cannot be by '{by}'.", remedy="Choose user, group or node.")
    policy = tx.rules.policy()
    groups = {user.name: user.groups for user in policy.rules.users} | {UNKNOWN_USER: ()}
    return lambda party: (
        [] if party.user == NOBODY else groups.get(party.user, policy.default_groups) or [None]
    )
