"""Which of TensorHive's hosts the inventory has, and which GPUs each host has."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hive.core import Inventory, Node, NodeReading, read_hosts
from hive.reserve.compat.tensorhive.files import Row
from hive.reserve.domain.nodes import Gpu


@dataclass(frozen=True)
class Hosts:
    nodes: list[Node]
    """Whether or not the inventory has them yet."""
    new: dict[str, Mapping[str, Any]]
    """The settings of those that it lacks."""
    by_hostname: dict[str, Node]
    """With the rest of the inventory, since the database may name hosts that the file does not."""
    differing: dict[str, list[str]]
    """For each host that the inventory has already, the keys to which it gives other values."""


def match_hosts(file: Path, inventory: Inventory) -> Hosts:
    """A host is a node of the inventory if it has that node's name, or its address and port."""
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
    return Hosts(list(nodes.values()), new, addressed | by_name | nodes, differing)


def _differing_keys(node: Node, table: Mapping[str, Any]) -> list[str]:
    own = {"user": node.user, "port": node.port or 22, "jump": node.jump}
    return [key for key, value in table.items() if own[key] != value]


def locate_gpus(
    resources: Sequence[Row],
    nodes: Mapping[str, Node],
    readings: Iterable[NodeReading],
    known: Iterable[Gpu],
) -> dict[str, Gpu]:
    """By UUID. What a node says counts most, then the calendar, and last TensorHive's records."""
    seen = (gpu for reading in readings for gpu in _seen(reading))
    by_id = {gpu.id: gpu for gpu in (*known, *seen)}
    gpus = {gpu.uuid or gpu.id: gpu for gpu in by_id.values()}
    on_node = {(gpu.node_id, gpu.uuid): gpu for gpu in by_id.values()}
    taken = {(gpu.node_id, gpu.index) for gpu in by_id.values()}
    for row in resources:
        if not (node := nodes.get(row.get("hostname") or "")):
            continue
        if on_its_host := on_node.get((node.id, row["id"])):  # Several nodes may report one UUID.
            gpus[row["id"]] = on_its_host
        elif row["id"] not in gpus:
            # TensorHive keeps no numbers. The first reading of the node corrects this one.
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


def _seen(reading: NodeReading) -> list[Gpu]:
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
