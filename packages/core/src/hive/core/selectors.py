"""Resolves the selectors of `--on` and `--except` to targets."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from hive.core import plugins
from hive.core.devices.readings import NodeReading
from hive.core.domain.nodes import Node, Target
from hive.core.domain.ranges import expand_names, fold_names, split_list
from hive.core.errors import HiveError, InputError, did_you_mean
from hive.core.hooks import SelectorKind
from hive.core.inventory.loader import LOCAL, Inventory, load_inventory

_KIND = re.compile(r"([a-z][\w-]*):(.*)")
_UUID = re.compile(
    r"(?i:GPU|MIG)-[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|0x[0-9a-f]+(\.[0-9]+)?"
)
_DEVICES = re.compile(r"((?:\[[^\]]*\]|[^/\[])+)/(.*)")
_FIRST_PARTY_KINDS = {"booking": "reserve"}


def select(
    on: str | Sequence[str] | None,
    *,
    exclude: str | Sequence[str] | None = None,
    inventory: Inventory | None = None,
    read: Callable[[Sequence[Node]], list[NodeReading]] | None = None,
) -> list[Target]:
    """Resolve selectors such as `gpu[01-04]`, `@a100`, `gpu01/0` or `booking:12` to targets.

    Args:
        on: The selectors to match. None means every node, provided that all nodes belong to one
            cluster or source.
        exclude: Selectors whose nodes or devices are left out.
        inventory: The nodes to choose from. By default, the inventory is loaded.
        read: Returns readings of the given nodes, which are needed to find a UUID or to exclude a
            device. By default, the nodes are probed.

    Returns:
        At least one target, in inventory order. The ranks of a run are in rank order.

    Raises:
        InputError: A selector is invalid, or nothing matches.
        HiveError: A node whose devices are to be excluded cannot be read.
    """
    resolver = _Resolver(load_inventory() if inventory is None else inventory, read or _probe)
    targets = resolver.default_targets() if on is None else resolver.matching(on)
    if exclude:
        excluded: dict[str, list[Target]] = {}
        for target in resolver.matching(exclude):
            excluded.setdefault(target.node.name, []).append(target)
        targets = resolver.without(targets, excluded)
    if not targets:
        raise InputError("Nothing is left after --except." if exclude else "No node matches.")
    return targets


def selector_kinds() -> list[str]:
    """List the words that may come before a colon in a selector, such as `run`.

    Returns:
        The sorted words, including those of hive's own packages that are not installed.
    """
    declared = plugins.installed().collect("hive_selectors", SelectorKind)
    return sorted({*(kind.name for _, kind in declared), *_FIRST_PARTY_KINDS})


class _Resolver:
    def __init__(
        self, inventory: Inventory, read: Callable[[Sequence[Node]], list[NodeReading]]
    ) -> None:
        self._inventory = inventory
        self._reader = read
        self._readings: dict[str, NodeReading] = {}

    def default_targets(self) -> list[Target]:
        origins: dict[tuple[str, str | None], list[str]] = {}
        for node in self._inventory:
            origins.setdefault((node.source, node.cluster), []).append(node.name)
        if len(origins) > 1:
            choices = [
                f"@{cluster}" if cluster else LOCAL if source == LOCAL else fold_names(names)
                for (source, cluster), names in origins.items()
            ]
            raise InputError(
                "The inventory has nodes of more than one cluster or source.",
                remedy=f"Choose the nodes with --on: {', '.join(choices)} or all.",
            )
        return [Target(node) for node in self._inventory]

    def matching(self, selectors: str | Sequence[str]) -> list[Target]:
        merged: dict[tuple[object, ...], Target] = {}
        for selector in [selectors] if isinstance(selectors, str) else selectors:
            if not (terms := split_list(selector)):
                raise InputError("The selector is empty.", remedy="Name nodes, @label or all.")
            for target in (target for term in terms for target in self._term(term)):
                key = (target.node.name, target.login, target.run, target.rank)
                merged[key] = _union(merged[key], target) if key in merged else target
        order = {node.name: position for position, node in enumerate(self._inventory)}
        return sorted(
            merged.values(),
            key=lambda target: (target.run or "", target.rank or 0, order.get(target.node.name, 0)),
        )

    def _term(self, term: str) -> list[Target]:
        if kind := _KIND.fullmatch(term):
            return self._of_kind(kind[1], kind[2])
        if _UUID.fullmatch(term) and not self._inventory.get(term):
            return [self._with_uuid(term)]
        if match := _DEVICES.fullmatch(term):
            devices = _device_names(match[2], term)
            return [Target(node, devices=devices) for node in self._nodes(match[1])]
        return [Target(node) for node in self._nodes(term)]

    def _nodes(self, term: str) -> list[Node]:
        if term == "all":
            return list(self._inventory)
        if term.startswith("@"):
            groups = self._inventory.groups
            if term[1:] not in groups:
                known = [f"@{group}" for group in groups]
                raise _no_match(f"No node has the label or cluster '{term[1:]}'.", term, known)
            return groups[term[1:]]
        by_name = {name: self._inventory.get(name) for name in expand_names(term)}
        if missing := [name for name, node in by_name.items() if node is None]:
            known = [*(f"@{g}" for g in self._inventory.groups), *(n.name for n in self._inventory)]
            raise _no_match(f"The inventory has no node {fold_names(missing)}.", missing[0], known)
        return [node for node in by_name.values() if node]

    def _of_kind(self, name: str, argument: str) -> list[Target]:
        declared = plugins.installed().collect("hive_selectors", SelectorKind)
        for plugin, kind in declared:
            if kind.name == name:
                if targets := list(plugins.load(plugin, kind.resolver)(argument, self._inventory)):
                    return targets
                raise InputError(f"{name}:{argument} matches no node.")
        message = f"'{name}:' is not a kind of selector."
        if name in _FIRST_PARTY_KINDS and not plugins.installed().failures:
            package = plugins.FIRST_PARTY[_FIRST_PARTY_KINDS[name]]
            raise InputError(message, remedy=f"Install the package {package}.")
        kinds = [f"{kind.name}:" for _, kind in declared]
        raise _no_match(message, f"{name}:", kinds, otherwise=f"The kinds are {' '.join(kinds)}")

    def _with_uuid(self, uuid: str) -> Target:
        readings = self._read(list(self._inventory))
        for reading in readings:
            for device in reading.devices:
                if device.id.lower() == uuid.lower():
                    return Target(reading.node, devices=(device.id,))
        unread = fold_names(reading.node.name for reading in readings if reading.error)
        raise InputError(
            f"No node has the device {uuid}"
            + (f"; {unread} could not be read." if unread else "."),
            remedy="`hive nodes --probe --json` lists the UUIDs.",
        )

    def without(self, targets: list[Target], excluded: dict[str, list[Target]]) -> list[Target]:
        whole_nodes = {
            name for name, parts in excluded.items() if any(p.devices is None for p in parts)
        }
        targets = [target for target in targets if target.node.name not in whole_nodes]
        self._read([target.node for target in targets if target.node.name in excluded])
        return [rest for target in targets for rest in self._remainder(target, excluded)]

    def _remainder(self, target: Target, excluded: dict[str, list[Target]]) -> Iterator[Target]:
        if target.node.name not in excluded:
            yield target
            return
        reading = self._readings[target.node.name]
        if reading.error:
            raise HiveError(f"Cannot leave out devices of {target.node.name}: {reading.error}")
        excluded_ids = {
            d.id
            for part in excluded[target.node.name]
            for d in reading.select_devices(part.devices)
        }
        remaining = [
            device.id
            for device in reading.select_devices(target.devices)
            if not excluded_ids & {device.id, device.parent} and not device.mig_enabled
        ]
        if remaining:
            yield replace(target, devices=tuple(remaining))

    def _read(self, nodes: list[Node]) -> list[NodeReading]:
        if unread := [node for node in nodes if node.name not in self._readings]:
            self._readings |= {reading.node.name: reading for reading in self._reader(unread)}
        return [self._readings[node.name] for node in nodes]


def _probe(nodes: Sequence[Node]) -> list[NodeReading]:
    from hive.core.devices.probe import probe

    return probe(nodes)


def _device_names(text: str, term: str) -> tuple[str, ...]:
    names = expand_names(text)
    if not names or not all(re.fullmatch(r"[0-9]+(:[0-9]+)?", n) or _UUID.match(n) for n in names):
        raise InputError(
            f"'{term}' does not name devices.",
            remedy="Write gpu01/0, gpu01/[0,2-3], or gpu01/0:1 for a MIG slice.",
        )
    return tuple(names)


def _union(target: Target, other: Target) -> Target:
    devices = None
    if target.devices is not None and other.devices is not None:
        devices = tuple(dict.fromkeys(target.devices + other.devices))
    sooner = other.expires_at and (not target.expires_at or other.expires_at < target.expires_at)
    first = other if sooner else target
    return replace(target, devices=devices, expires_at=first.expires_at, claim=first.claim)


def _no_match(
    message: str, word: str, known: list[str], otherwise: str = "`hive nodes` lists them."
) -> InputError:
    failure = next(iter(plugins.installed().failures.values()), None)
    return InputError(message, remedy=failure or did_you_mean(word, known[:2000]) or otherwise)
