"""Turns the readings of nodes into the status of each GPU.

One GPU must not count twice, nor two as one. A boot id tells a machine with two names in the
inventory from two machines.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hive.core import Device, DeviceProcess, Node, NodeReading
from hive.reserve.domain.nodes import OWN_LOGIN, UNKNOWN_USER, Condition, Gpu, GpuStatus

UNEXPLAINED_MEMORY_MIB = 4096
"""Inside a container the process list is empty. A desktop takes less than this, and work more."""


class Occupant(NamedTuple):
    owner: str
    process: DeviceProcess | None
    """None for memory that is in use with no process listed."""


def gpu_statuses(reading: NodeReading, *, ignored: Collection[str]) -> list[GpuStatus]:
    return [
        GpuStatus(
            gpu=gpu_of(device, reading.node),
            condition=_condition(device),
            error=device.error,
            warning=device.warning,
            users=tuple(dict.fromkeys(one.owner for one in occupants(device, reading, ignored))),
            utilization_pct=device.utilization_pct,
            memory_used_mib=device.memory_used_mib,
        )
        for device in reading.devices
    ]


def gpu_of(device: Device, node: Node) -> Gpu:
    return Gpu(
        id=device.id,
        node_id=node.id,
        node=node.name,
        index=device.index,
        mig_index=device.mig_index,
        parent=device.parent,
        uuid=device.uuid,
        model=device.model,
        memory_total_mib=device.memory_total_mib,
        simulated=device.simulated,
    )


def _condition(device: Device) -> Condition:
    if device.error:
        return "broken"
    if device.mig_enabled:
        return "split"
    return "unknown" if device.processes is None else "ready"


def occupants(device: Device, reading: NodeReading, ignored: Collection[str]) -> list[Occupant]:
    if device.processes == () and (device.memory_used_mib or 0) > UNEXPLAINED_MEMORY_MIB:
        return [Occupant(UNKNOWN_USER, None)]
    counted = (process for process in device.processes or () if process.program not in ignored)
    return [Occupant(owner_of(process, reading), process) for process in counted]


def owner_of(process: DeviceProcess, reading: NodeReading) -> str:
    if process.holder:
        return process.holder
    if process.user is None or process.container:
        return UNKNOWN_USER
    if process.user == reading.login:
        return UNKNOWN_USER if reading.node.shared_login else OWN_LOGIN
    return process.user


def distinct_gpu_statuses(
    readings: Iterable[NodeReading], first_names: Sequence[NodeReading], ignored: Collection[str]
) -> list[GpuStatus]:
    """Return a sighting of each GPU. One that cannot be booked safely is marked as broken.

    A GPU without a UUID of its own has another id under each of its machine's names, so only the
    first name can book it. `first_names` has, in the inventory's order, the readings that decide
    which name that is.
    """
    names = {
        _place(reading, device): (reading.node.id, f"{reading.node.name}/{device.name}")
        for reading in reversed(first_names)
        for device in reading.devices
        if is_named_after_node(device, reading)
    }
    found: dict[str, tuple[NodeReading, GpuStatus]] = {}
    for reading in readings:
        statuses = gpu_statuses(reading, ignored=ignored)
        for device, sighting in zip(reading.devices, statuses, strict=True):
            node_id, name = names.get(_place(reading, device), (reading.node.id, ""))
            if node_id != reading.node.id:
                sighting = _unusable(sighting, f"It is {name} under another name. Book it there.")
            first_reading, first = found.setdefault(device.id, (reading, sighting))
            if _are_two_machines(first_reading, reading):
                gpu = replace(sighting.gpu, id=f"{reading.node.id}/{device.name}")
                cause = f"It has the same UUID as {first.gpu.name}, so they are booked as one."
                found[gpu.id] = reading, _unusable(replace(sighting, gpu=gpu), cause)
    return [sighting for _, sighting in found.values()]


def is_named_after_node(device: Device, reading: NodeReading) -> bool:
    """Return whether the device would have another id under another name of its machine."""
    return bool(reading.boot_id) and device.id.startswith(f"{reading.node.id}/")


def ambiguous_ids(readings: Iterable[NodeReading]) -> Iterator[str]:
    """Yield the ids that two machines report, of which a booking cannot say which it means."""
    first: dict[str, NodeReading] = {}
    for reading in readings:
        for device in reading.devices:
            if _are_two_machines(first.setdefault(device.id, reading), reading):
                yield device.id


def _are_two_machines(one: NodeReading, other: NodeReading) -> bool:
    return bool(one.boot_id and other.boot_id) and one.boot_id != other.boot_id


def _place(reading: NodeReading, device: Device) -> tuple[str | None, str]:
    return reading.boot_id, device.id.removeprefix(f"{reading.node.id}/")


def _unusable(sighting: GpuStatus, cause: str) -> GpuStatus:
    return replace(sighting, condition="broken", error=cause)
