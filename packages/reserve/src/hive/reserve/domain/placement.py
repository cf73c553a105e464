"""Which GPUs a request may get, and which of them it does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hive.reserve.domain.availability import Availability
from hive.reserve.domain.devices import Gpu


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What `--on` and `--except` came to, as ids."""

    selected: frozenset[str]
    on_named_nodes: frozenset[str] = frozenset()
    """Selected by something other than `all`."""
    named: frozenset[str] = frozenset()
    """Selected one by one, as with `gpu01/0`."""
    real_gpus_exist: bool = False
    """Anywhere in the inventory, selected or not."""


def candidates(gpus: Iterable[Availability], scope: Scope) -> list[Availability]:
    """The selected GPUs, less those that must not stand in unasked for a real, whole one."""
    found = [
        one
        for one in gpus
        if one.gpu.id in scope.selected
        and not (
            one.gpu.simulated and scope.real_gpus_exist and one.gpu.id not in scope.on_named_nodes
        )
    ]
    if any(one.gpu.parent is None and one.status != "split" for one in found):
        return [one for one in found if one.gpu.parent is None or one.gpu.id in scope.named]
    return found


def place(
    count: int, gpus: Sequence[Availability], scope: Scope, *, prefer_node: str | None = None
) -> list[Gpu] | None:
    """`count` free GPUs of one node, or None if no node has that many."""
    nodes = by_node(gpus)
    offers = {
        node: sorted(free, key=lambda one: (one.gpu.simulated, bool(one.sighting.users)))[:count]
        for node, free in by_node(c for c in candidates(gpus, scope) if c.status == "free").items()
        if len(free) >= count
    }

    def cost(node: str) -> tuple[int, ...]:
        idle = sum(one.status == "free" and not one.sighting.users for one in nodes[node])
        return (
            any(one.gpu.simulated for one in offers[node]),
            node != prefer_node,
            sum(bool(one.sighting.users) for one in offers[node]),
            idle == len(nodes[node]) > count,  # It would break into a node that is wholly free.
            idle,
        )

    return [one.gpu for one in offers[min(offers, key=cost)]] if offers else None


def by_node(gpus: Iterable[Availability]) -> dict[str, list[Availability]]:
    """The GPUs and slices of each node. A split GPU counts only through its slices."""
    nodes: dict[str, list[Availability]] = {}
    for one in gpus:
        if one.status != "split":
            nodes.setdefault(one.gpu.node_id, []).append(one)
    return nodes
