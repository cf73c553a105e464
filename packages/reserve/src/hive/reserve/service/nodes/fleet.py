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
    """The readings of the selected nodes, and the GPUs that they reported."""

    readings: list[NodeReading]
    seen: list[GpuStatus]
    targets: list[Target]
    named: list[Target]
    """The targets that a selector other than `all` chose."""

    @property
    def nodes(self) -> dict[str, str]:
        """The name of each probed node, by its id."""
        return {reading.node.id: reading.node.name for reading in self.readings}

    @property
    def unread(self) -> dict[str, str]:
        """The error of each node that could not be read, by its name."""
        return {reading.node.name: reading.error for reading in self.readings if reading.error}

    @property
    def stale(self) -> dict[str, datetime]:
        """The time of each reading that is too old to use, by its node's name."""
        return {
            reading.node.name: reading.taken_at
            for reading in self.readings
            if isinstance(reading, StaleReading)
        }

    @property
    def expiries(self) -> dict[str, datetime]:
        """The expiry time of each selected node that has one, by its id."""
        return expiries(target.node for target in self.targets)

    def missing(self, known: Iterable[Gpu]) -> tuple[list[Gpu], list[Gpu]]:
        """Return the known GPUs that were not reported, as two lists.

        The first has those that are gone. The second has those whose node could not be read in
        full.
        """
        seen = {status.gpu.id for status in self.seen}
        is_partial = {reading.node.id: _is_partial(reading) for reading in self.readings}
        absent = [gpu for gpu in known if gpu.id not in seen and gpu.node_id in is_partial]
        gone = [gpu for gpu in absent if not is_partial[gpu.node_id]]
        return gone, [gpu for gpu in absent if is_partial[gpu.node_id]]

    def statuses(self, unseen: Iterable[Gpu]) -> list[GpuStatus]:
        """Return every GPU's status in inventory order. The `unseen` ones are marked as unknown."""
        by_id = {status.gpu.id: status for status in self.seen}
        # A GPU that has fallen off the bus cannot report its UUID, so its index is used.
        lost = {
            status.gpu.name: status.gpu.id
            for status in self.seen
            if status.error and not status.gpu.uuid
        }
        for gpu in unseen:
            if gpu.name in lost:
                by_id[gpu.id] = replace(by_id.pop(lost.pop(gpu.name)), gpu=gpu)
            else:
                by_id[gpu.id] = GpuStatus(gpu=gpu, condition="unknown")
        order = {node_id: position for position, node_id in enumerate(self.nodes)}
        return sorted(
            by_id.values(), key=lambda status: (order[status.gpu.node_id], status.gpu.position)
        )

    def scope(self, gpus: Sequence[Gpu]) -> Scope:
        """Return which of these GPUs the selectors chose, and which they named explicitly."""
        return Scope(
            selected=matching(gpus, self.targets),
            on_named_nodes=matching(gpus, self.named),
            named=matching(gpus, [target for target in self.named if target.devices]),
            real_gpus_exist=not all(gpu.simulated for gpu in gpus),
        )


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """The inventory of nodes, and the functions that read them."""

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
        """Resolve selectors to nodes and devices of the inventory."""
        return select(on, exclude=exclude, inventory=self.inventory(), read=self.read)

    def probe(self, on: Sequence[str] = (), exclude: Sequence[str] = ()) -> ProbeResult:
        """Read the selected nodes, or all nodes if there is no selector."""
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
        """Read the nodes with these ids, skipping any that the inventory lacks."""
        targets = [Target(node) for node in self.inventory() if node.id in node_ids]
        return self._probe_result(
            frozenset(node_ids), self._read_targets(targets), targets, targets
        )

    def _probe_result(
        self, key: object, readings: list[NodeReading], targets: list[Target], named: list[Target]
    ) -> ProbeResult:
        """Return the same object for the same readings, so that caches keyed on it are hit."""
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
                # This refuses a device that the node does not have.
                reading.select_devices(target.devices)
        return list(readings.values())

    def _first_names(self, readings: Sequence[NodeReading]) -> list[NodeReading]:
        """Return, in inventory order, the readings that decide a machine's first name.

        This matters only for GPUs whose id depends on the node's name. If there are none, no
        further node is read.
        """
        known = {
            reading.node.id: reading
            for reading in readings
            if any(is_named_after_node(device, reading) for device in reading.devices)
        }
        nodes = list(self.inventory()) if known else []
        last = max((position for position, node in enumerate(nodes) if node.id in known), default=0)
        selected = {reading.node.id for reading in readings}
        if earlier := [node for node in nodes[:last] if node.id not in selected]:
            known |= {
                reading.node.id: reading for reading in (self.read_answering or self.read)(earlier)
            }
        return [known[node.id] for node in nodes if node.id in known]


def expiries(nodes: Iterable[Node]) -> dict[str, datetime]:
    """Return the expiry time of each node that has one, by its id."""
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
