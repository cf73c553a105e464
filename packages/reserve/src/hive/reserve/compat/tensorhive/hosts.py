"""The mapping from TensorHive's hosts and GPUs to hive's nodes and devices."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hive.core import Inventory, Node, NodeReading, read_hosts
from hive.reserve.compat.tensorhive.files import Row
from hive.reserve.domain.nodes import Gpu


@dataclass(frozen=True)
class HostMatch:
    """The result of matching TensorHive's hosts file against the inventory."""

    nodes: list[Node]
    """A node for each host in the file, whether or not the inventory has it yet."""
    new: dict[str, Mapping[str, Any]]
    """The settings of each host that the inventory lacks, by host name."""
    by_hostname: dict[str, Node]
    """Nodes by name and address, including the inventory's, as the database may name any host."""
    differing: dict[str, list[str]]
    """For each host that the inventory already has, the settings whose values differ there."""


def match_hosts(file: Path, inventory: Inventory) -> HostMatch:
    """Match each host to the inventory's node with the same name, or the same address and port."""
    listed = [node for node in inventory if node.source != "local"]
    by_address = {(node.address, node.port or 22): node for node in listed}
    by_name = {node.name: node for node in listed}
    nodes, new, differing = {}, {}, {}
    for name, table in (read_hosts(file, "tensorhive") if file.is_file() else {}).items():
        node = by_name.get(name) or by_address.get((name, table.get("port") or 22))
        if not node:
            new[name] = table
        elif keys := _differing_keys(node, table):
            differing[name] = keys
        nodes[name] = node or Node(name=name, source="config", **table)
    addressed = {node.address: node for node in (*listed, *nodes.values()) if node.address}
    return HostMatch(list(nodes.values()), new, addressed | by_name | nodes, differing)


def _differing_keys(node: Node, table: Mapping[str, Any]) -> list[str]:
    current = {"user": node.user, "port": node.port or 22, "jump": node.jump}
    return [key for key, value in table.items() if current[key] != value]


def locate_gpus(
    resources: Sequence[Row],
    nodes: Mapping[str, Node],
    readings: Iterable[NodeReading],
    known: Iterable[Gpu],
) -> dict[str, Gpu]:
    """Return the GPUs whose node is known, by UUID.

    A node's own reading takes precedence, then the calendar, and last TensorHive's records.
    """
    probed = (gpu for reading in readings for gpu in _whole_gpus(reading))
    by_id = {gpu.id: gpu for gpu in (*known, *probed)}
    gpus = {gpu.uuid or gpu.id: gpu for gpu in by_id.values()}
    on_node = {(gpu.node_id, gpu.uuid): gpu for gpu in by_id.values()}
    taken = {(gpu.node_id, gpu.index) for gpu in by_id.values()}
    for row in resources:
        if not (node := nodes.get(row.get("hostname") or "")):
            continue
        if on_its_host := on_node.get((node.id, row["id"])):  # Several nodes may report one UUID.
            gpus[row["id"]] = on_its_host
        elif row["id"] not in gpus:
            # TensorHive stores no GPU index. The first reading of the node corrects this guess.
            index = next(i for i in itertools.count() if (node.id, i) not in taken)
            taken.add((node.id, index))
            gpus[row["id"]] = Gpu(
                id=row["id"],
                uuid=row["id"],
                index=index,
                model=row.get("name"),
                node_id=node.id,
                node=node.name,
            )
    return gpus


def _whole_gpus(reading: NodeReading) -> list[Gpu]:
    return [
        Gpu(
            id=device.id,
            uuid=device.uuid,
            node_id=reading.node.id,
            node=reading.node.name,
            index=device.index,
            model=device.model,
            memory_total_mib=device.memory_total_mib,
            simulated=device.simulated,
        )
        for device in reading.devices
        if not (device.error or device.parent)
    ]
