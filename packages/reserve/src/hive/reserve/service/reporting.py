"""GPU-hours over a period."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime

from hive.core import InputError, Node, format_time
from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.devices import UNKNOWN_USER
from hive.reserve.domain.spans import DAY, HOUR, moment, tick
from hive.reserve.domain.usage import HOURLY_FOR, By, Party, Report, summed
from hive.reserve.store.database import Transaction


def report(
    tx: Transaction, start: datetime, end: datetime | None, by: By, nodes: Iterable[Node]
) -> Report:
    """Use is kept in whole hours or days, so the period is widened to those."""
    if start >= tx.now:
        raise InputError(f"The start, {format_time(start)}, is in the future.")
    now, first, last = tick(tx.now), tick(start), tick(end or tx.now)
    first -= first % _step(first, now)
    last = min(last + -last % _step(last, now), now)
    prices = gpu_prices(nodes, tx.registry.catalog())
    rows = summed(tx.usage.tallies((first, last)), _names(tx, by), prices)
    return Report(start=moment(first), end=moment(last), by=by, rows=tuple(rows))


def gpu_prices(nodes: Iterable[Node], catalog: Catalog) -> dict[str, float]:
    """A node's price is shared evenly by its GPUs, of which a split one counts as its slices."""
    split = {gpu.parent for gpu in catalog.present}
    counts = Counter(gpu.node_id for gpu in catalog.present if gpu.id not in split)
    return {
        node.id: node.hourly_price / counts[node.id]
        for node in nodes
        if node.hourly_price is not None and counts[node.id]
    }


def _step(at: int, now: int) -> int:
    return DAY if at < now - HOURLY_FOR else HOUR


def _names(tx: Transaction, by: By) -> Callable[[Party], Iterable[str | None]]:
    if by == "user":
        return lambda party: [None if party.user == UNKNOWN_USER else party.user]
    if by == "node":
        nodes = tx.registry.catalog().nodes
        return lambda party: [nodes.get(party.node_id, party.node_id)]
    if by != "group":
        raise InputError(f"A report cannot be by '{by}'.", remedy="Choose user, group or node.")
    policy = tx.rules.policy()
    groups = {user.name: user.groups for user in policy.rules.users} | {UNKNOWN_USER: ()}
    return lambda party: groups.get(party.user, policy.default_groups) or [None]
