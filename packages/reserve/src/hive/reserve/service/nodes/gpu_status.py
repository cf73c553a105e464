"""Turns the readings of nodes into the status of each GPU.

One GPU must not be counted twice, and two must not be counted as one. The boot id distinguishes one
machine with two names in the inventory from two machines.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hive.core import Device, DeviceProcess, Node, NodeReading
from hive.reserve.domain.nodes import OWN_LOGIN, UNKNOWN_USER, Condition, Gpu, GpuStatus

UNEXPLAINED_MEMORY_MIB = 4096
"""A GPU that lists no process, as in a container, is in use above this. A desktop needs less."""


class Occupant(NamedTuple):
    """A process on a GPU, and the user who owns it."""

    owner: str
    process: DeviceProcess | None
    """None for memory that is in use with no process listed."""


def gpu_statuses(reading: NodeReading, *, ignored: Collection[str]) -> list[GpuStatus]:
    """Return the status of each device of a node, leaving out the `ignored` programs."""
    return [
        GpuStatus(
            gpu=gpu_of(device, reading.node),
            condition=_condition(device),
            error=device.error,
            warning=device.warning,
            users=tuple(
                dict.fromkeys(occupant.owner for occupant in occupants(device, reading, ignored))
            ),
            utilization_pct=device.utilization_pct,
            memory_used_mib=device.memory_used_mib,
        )
        for device in reading.devices
    ]


def gpu_of(device: Device, node: Node) -> Gpu:
    """Return the calendar's description of a node's device."""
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
    """Return the processes on a device with their owners, except for the `ignored` programs."""
    if device.processes == () and (device.memory_used_mib or 0) > UNEXPLAINED_MEMORY_MIB:
        return [Occupant(UNKNOWN_USER, None)]
    counted = (process for process in device.processes or () if process.program not in ignored)
    return [Occupant(owner_of(process, reading), process) for process in counted]


def owner_of(process: DeviceProcess, reading: NodeReading) -> str:
    """Return the user whom a process counts for, or `UNKNOWN_USER` or `OWN_LOGIN`."""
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
    """Return one status for each GPU, marking those that cannot be booked safely as broken.

    A GPU without its own UUID has a different id under each name of its machine, so it can only be
    booked under the first name. `first_names` has the readings that decide which name that is, in
    inventory order.
    """
    names = {
        _location(reading, device): (reading.node.id, f"{reading.node.name}/{device.name}")
        for reading in reversed(first_names)
        for device in reading.devices
        if is_named_after_node(device, reading)
    }
    by_id: dict[str, tuple[NodeReading, GpuStatus]] = {}
    for reading in readings:
        statuses = gpu_statuses(reading, ignored=ignored)
        for device, status in zip(reading.devices, statuses, strict=True):
            node_id, name = names.get(_location(reading, device), (reading.node.id, ""))
            if node_id != reading.node.id:
                status = _unusable(status, f"It is {name} under another name. Book it there.")
            first_reading, first = by_id.setdefault(device.id, (reading, status))
            if _are_two_machines(first_reading, reading):
                gpu = replace(status.gpu, id=f"{reading.node.id}/{device.name}")
                cause = f"It has the same UUID as {first.gpu.name}, so they are booked as one."
                by_id[gpu.id] = reading, _unusable(replace(status, gpu=gpu), cause)
    return [status for _, status in by_id.values()]


def is_named_after_node(device: Device, reading: NodeReading) -> bool:
    """Return whether the device would have another id under another name of its machine."""
    return bool(reading.boot_id) and device.id.startswith(f"{reading.node.id}/")


def ambiguous_ids(readings: Iterable[NodeReading]) -> Iterator[str]:
    """Yield the GPU ids that two machines report, and that a booking cannot tell apart."""
    first: dict[str, NodeReading] = {}
    for reading in readings:
        for device in reading.devices:
            if _are_two_machines(first.setdefault(device.id, reading), reading):
                yield device.id


def _are_two_machines(first: NodeReading, second: NodeReading) -> bool:
    return bool(first.boot_id and second.boot_id) and first.boot_id != second.boot_id


def _location(reading: NodeReading, device: Device) -> tuple[str | None, str]:
    return reading.boot_id, device.id.removeprefix(f"{reading.node.id}/")


def _unusable(status: GpuStatus, cause: str) -> GpuStatus:
    return replace(status, condition="broken", error=cause)
