"""Builds the hostfile that MPI, Horovod and DeepSpeed read."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hive.core import HiveError, InputError, Node, NodeReading, Target, probe


class Host(NamedTuple):
    """One line of a hostfile."""

    node: str
    address: str
    """The address at which the other nodes reach it."""
    slots: int


def hosts_of(targets: Iterable[Target], slots: int | None) -> list[Host]:
    """Return a host for each node. By default it has a slot per selected GPU, and at least one."""
    if slots is not None and slots < 1:
        raise InputError(f"A node needs at least 1 slot, not {slots}.")
    by_node: dict[Node, list[Target]] = {}
    for target in targets:
        by_node.setdefault(target.node, []).append(target)
    readings = {} if slots else {reading.node.name: reading for reading in probe(list(by_node))}
    return [
        Host(
            node.name,
            node.peer_address or node.address or node.name,
            slots or _count_gpus(readings[node.name], parts),
        )
        for node, parts in by_node.items()
    ]


def as_text(hosts: Iterable[Host]) -> str:
    """Format the hosts as lines of `ADDRESS slots=N`."""
    return "".join(f"{host.address} slots={host.slots}\n" for host in hosts)


def _count_gpus(reading: NodeReading, targets: Sequence[Target]) -> int:
    if reading.error:
        raise HiveError(
            f"Cannot count the GPUs of {reading.node.name}: {reading.error}",
            remedy="Give the number of slots, or leave that node out.",
        )
    devices = (device for target in targets for device in reading.select_devices(target.devices))
    return len({device.id for device in devices if not (device.mig_enabled or device.error)}) or 1
