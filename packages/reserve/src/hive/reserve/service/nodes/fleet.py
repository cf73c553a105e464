"""Probes the nodes that a request is about, before its transaction begins."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from itertools import chain

from hive.core import Inventory, Node, NodeReading, Target, load_inventory, probe, select
from hive.reserve.domain.nodes import Gpu, GpuStatus, matching
from hive.reserve.domain.placement import Scope
from hive.reserve.service.nodes.gpu_status import distinct_gpu_statuses, is_named_after_node
from hive.reserve.service.nodes.readings import SkippedReading, StaleReading

CACHED_PROBES = 16

_ALL = re.compile(r"(?<![^\s,])all(?![^\s,])")


@dataclass(frozen=True, kw_only=True, eq=False)
class ProbeResult:
    readings: list[NodeReading]
    seen: list[GpuStatus]
    targets: list[Target]
    named: list[Target]
    """What was selected by something other than `all`."""

    @property
    def nodes(self) -> dict[str, str]:
        """Names by id."""
        return {reading.node.id: reading.node.name for reading in self.readings}

    @property
    def unread(self) -> dict[str, str]:
        """Errors by name."""
        return {reading.node.name: reading.error for reading in self.readings if reading.error}

    @property
    def stale(self) -> dict[str, datetime]:
        """When each node whose reading is too old last gave one, by name."""
        return {
            one.node.name: one.taken_at for one in self.readings if isinstance(one, StaleReading)
        }

    @property
    def expiries(self) -> dict[str, datetime]:
        return expiries(target.node for target in self.targets)

    def missing(self, known: Iterable[Gpu]) -> tuple[list[Gpu], list[Gpu]]:
        """The known GPUs that did not show up: those that are gone, and those that may not be."""
        seen = {sighting.gpu.id for sighting in self.seen}
        unsure = {reading.node.id: _is_partial(reading) for reading in self.readings}
        absent = [gpu for gpu in known if gpu.id not in seen and gpu.node_id in unsure]
        gone = [gpu for gpu in absent if not unsure[gpu.node_id]]
        return gone, [gpu for gpu in absent if unsure[gpu.node_id]]

    def statuses(self, unseen: Iterable[Gpu]) -> list[GpuStatus]:
        """Every GPU, in the order of the inventory. The unseen ones are in an unknown state."""
        found = {sighting.gpu.id: sighting for sighting in self.seen}
        # A GPU that has fallen off the bus cannot tell its UUID, so it is known by its place.
        lost = {one.gpu.name: one.gpu.id for one in self.seen if one.error and not one.gpu.uuid}
        for gpu in unseen:
            if gpu.name in lost:
                found[gpu.id] = replace(found.pop(lost.pop(gpu.name)), gpu=gpu)
            else:
                found[gpu.id] = GpuStatus(gpu=gpu, condition="unknown")
        order = {node_id: place for place, node_id in enumerate(self.nodes)}
        return sorted(found.values(), key=lambda one: (order[one.gpu.node_id], one.gpu.position))

    def scope(self, gpus: Sequence[Gpu]) -> Scope:
        return Scope(
            selected=matching(gpus, self.targets),
            on_named_nodes=matching(gpus, self.named),
            named=matching(gpus, [target for target in self.named if target.devices]),
            real_gpus_exist=not all(gpu.simulated for gpu in gpus),
        )


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """The nodes, and how to read them."""

    ignored_processes: Collection[str] = ()
    inventory: Callable[[], Inventory] = load_inventory
    read: Callable[[Sequence[Node]], list[NodeReading]] = probe
    read_answering: Callable[[Sequence[Node]], list[NodeReading]] | None = None
    """Like `read`, but it may skip silent nodes. None if `read` never has to wait for one."""
    _latest: dict[object, ProbeResult] = field(default_factory=dict)

    def node_ids(self) -> frozenset[str]:
        """Return the ids of the inventory's nodes, which may never have been probed."""
        return frozenset(node.id for node in self.inventory())

    def select(self, on: Sequence[str], exclude: Sequence[str] = ()) -> list[Target]:
        return select(on, exclude=exclude, inventory=self.inventory(), read=self.read)

    def probe(self, on: Sequence[str] = (), exclude: Sequence[str] = ()) -> ProbeResult:
        inventory = self.inventory()
        if on or exclude:
            targets = select(on or "all", exclude=exclude, inventory=inventory, read=self.read)
        else:
            targets = _every_node(inventory)
        names = [rest for selector in on if (rest := _ALL.sub("", selector)).strip(", \t\n")]
        only_names = bool(on) and names == list(on)
        readings = self._read_targets(targets)
        if not only_names and _only_simulated(readings):
            # Leaving the real GPUs out with --except is not a way to ask for simulated ones.
            selected = {target.node.id for target in targets}
            readings += self.read([node for node in inventory if node.id not in selected])
        if only_names and not exclude:
            named = targets
        else:
            named = select(names, inventory=inventory, read=self.read) if names else []
        return self._probe_result((tuple(on), tuple(exclude)), readings, targets, named)

    def probe_nodes(self, node_ids: Collection[str]) -> ProbeResult:
        """Those of them that are in the inventory."""
        targets = [Target(node) for node in self.inventory() if node.id in node_ids]
        return self._probe_result(
            frozenset(node_ids), self._read_targets(targets), targets, targets
        )

    def _probe_result(
        self, key: object, readings: list[NodeReading], targets: list[Target], named: list[Target]
    ) -> ProbeResult:
        """The same readings give the very same survey, so what was worked out from it is reused."""
        last = self._latest.get(key)
        if last and (last.readings, last.targets, last.named) == (readings, targets, named):
            return last
        if len(self._latest) >= CACHED_PROBES:
            self._latest.clear()
        seen = distinct_gpu_statuses(readings, self._first_names(readings), self.ignored_processes)
        probe_result = ProbeResult(readings=readings, seen=seen, targets=targets, named=named)
        self._latest[key] = probe_result
        return probe_result

    def _read_targets(self, targets: Sequence[Target]) -> list[NodeReading]:
        nodes = {target.node.id: target.node for target in targets}
        readings = {reading.node.id: reading for reading in self.read(list(nodes.values()))}
        for target in targets:
            if target.devices and not (reading := readings[target.node.id]).error:
                reading.select_devices(
                    target.devices
                )  # This refuses a device that the node does not have.
        return list(readings.values())

    def _first_names(self, readings: Sequence[NodeReading]) -> list[NodeReading]:
        """Return the readings that tell which name of a machine is first, in that order.

        That matters only for GPUs whose id depends on the name, so no other node is read without.
        """
        known = {
            reading.node.id: reading
            for reading in readings
            if any(is_named_after_node(device, reading) for device in reading.devices)
        }
        nodes = list(self.inventory()) if known else []
        last = max((place for place, node in enumerate(nodes) if node.id in known), default=0)
        selected = {reading.node.id for reading in readings}
        if earlier := [node for node in nodes[:last] if node.id not in selected]:
            known |= {one.node.id: one for one in (self.read_answering or self.read)(earlier)}
        return [known[node.id] for node in nodes if node.id in known]


def expiries(nodes: Iterable[Node]) -> dict[str, datetime]:
    return {node.id: node.expires_at for node in nodes if node.expires_at}


@lru_cache(1)
def _every_node(inventory: Inventory) -> list[Target]:
    return select("all", inventory=inventory)


def _is_partial(reading: NodeReading) -> bool:
    return bool(reading.error) or any(device.error for device in reading.devices)


def _only_simulated(readings: Iterable[NodeReading]) -> bool:
    devices = (device for reading in readings for device in reading.devices)
    return (first := next(devices, None)) is not None and all(
        device.simulated for device in chain([first], devices)
    )


class PromptProbe:
    """Probes only the nodes that answer promptly, and remembers whether it skipped any."""

    def __init__(self, fleet: Fleet) -> None:
        self._read_answering = fleet.read_answering or fleet.read
        self._fleet = replace(fleet, read=self._read)
        self.has_skipped_nodes = False

    def run(self, on: Sequence[str], exclude: Sequence[str]) -> ProbeResult:
        """Probe the selected nodes. The GPUs of a silent one are in an unknown state."""
        return self._fleet.probe(on, exclude)

    def _read(self, nodes: Sequence[Node]) -> list[NodeReading]:
        readings = self._read_answering(nodes)
        self.has_skipped_nodes |= any(isinstance(reading, SkippedReading) for reading in readings)
        return readings
