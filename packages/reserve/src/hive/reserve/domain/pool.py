"""The GPUs that a request may get, arranged so that trying a period is a few set operations."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from hive.reserve.domain.devices import Gpu, Sighting
from hive.reserve.domain.rules import Grant

# Cards report less than they are sold as: 79.6 GiB for 80 GB, and with ECC 45 GiB for 48 GB.
_REPORTED_SHARE = 0.93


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


@dataclass(frozen=True, kw_only=True)
class PoolNode:
    id: str
    offered: frozenset[str]
    whole: frozenset[str]
    """All that it has, on offer or not. A split GPU counts only through its slices."""
    model: str | None
    simulated: bool


class Pool:
    def __init__(
        self,
        offered: Sequence[Sighting],
        *,
        everything: Sequence[Sighting] = (),
        expiries: Mapping[str, datetime],
    ) -> None:
        """`everything` has the nodes' other GPUs too, and `expiries` is by node id."""
        self.sightings = {one.gpu.id: one for one in offered}
        self.everything = everything or offered
        whole = _by_node(self.everything)
        self.nodes = [_node(own, whole[node_id]) for node_id, own in _by_node(offered).items()]
        self.expiries = [(node, expiries[node.id]) for node in self.nodes if node.id in expiries]
        self.broken = _ids(one for one in self.everything if one.condition in ("broken", "split"))
        self.unread = _ids(one for one in self.everything if one.condition == "unknown")
        self.in_use = _ids(one for one in self.everything if one.users)
        self._used_only_by: defaultdict[str, set[str]] = defaultdict(set)
        for one in offered:
            if len(one.users) == 1:
                self._used_only_by[one.users[0]].add(one.gpu.id)
        self._classes: dict[tuple[Grant, ...], dict[tuple[Grant, ...], frozenset[str]]] = {}

    def busy(self, own_names: Collection[str]) -> frozenset[str]:
        """Those with a process that is not under one of these names."""
        return self.in_use.difference(*(self._used_only_by.get(name, ()) for name in own_names))

    def by_grants(self, grants: tuple[Grant, ...]) -> dict[tuple[Grant, ...], frozenset[str]]:
        """Its GPUs, grouped by which of the grants include them."""
        if (classes := self._classes.get(grants)) is None:
            places = defaultdict(list)
            for one in self.sightings.values():
                places[tuple(grant.hardware.includes(one.gpu) for grant in grants)].append(one)
            classes = self._classes[grants] = {
                tuple(grant for grant, has in zip(grants, key, strict=True) if has): _ids(own)
                for key, own in places.items()
            }
        return classes


def candidates(sightings: Iterable[Sighting], scope: Scope) -> list[Sighting]:
    """The selected GPUs, less those that must not stand in unasked for a real, whole one."""
    found = [
        one
        for one in sightings
        if one.gpu.id in scope.selected
        and not (
            one.gpu.simulated and scope.real_gpus_exist and one.gpu.id not in scope.on_named_nodes
        )
    ]
    if any(one.gpu.parent is None and one.condition != "split" for one in found):
        return [one for one in found if one.gpu.parent is None or one.gpu.id in scope.named]
    return found


def suits(gpu: Gpu, *, model: str | None, min_memory_mib: int | None) -> bool:
    """What is unknown does not suit."""
    if min_memory_mib and (gpu.memory_total_mib or 0) < min_memory_mib * _REPORTED_SHARE:
        return False
    return not model or all(_has_word(gpu.model or "", word) for word in _words(model))


def _has_word(model: str, word: str) -> bool:
    """`a10` is not in `A100`, nor `l4` in `L40S`, but `rtx4090` is in `GeForce RTX 4090`."""
    letters = r"[\W_]*".join(map(re.escape, word))
    ending = r"(?![0-9])" if word[-1].isdigit() else ""
    return bool(re.search(rf"(?<![a-z0-9]){letters}{ending}", model, re.IGNORECASE))


def _words(model: str) -> list[str]:
    return re.findall(r"[^\W_]+", model) or [model]


def _by_node(sightings: Iterable[Sighting]) -> dict[str, list[Sighting]]:
    nodes = defaultdict(list)
    for one in sightings:
        if one.condition != "split":
            nodes[one.gpu.node_id].append(one)
    return nodes


def _node(offered: list[Sighting], whole: list[Sighting]) -> PoolNode:
    first = offered[0].gpu
    return PoolNode(
        id=first.node_id,
        offered=_ids(offered),
        whole=_ids(whole),
        model=first.model,
        simulated=first.simulated,
    )


def _ids(sightings: Iterable[Sighting]) -> frozenset[str]:
    return frozenset(one.gpu.id for one in sightings)
