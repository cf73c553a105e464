"""From core's readings to what a booking needs to know about each GPU."""

from collections.abc import Collection
from typing import NamedTuple

from hive.core import Device, DeviceProcess, Node, NodeReading
from hive.reserve.domain.nodes import OWN_LOGIN, UNKNOWN_USER, Condition, Gpu, GpuStatus

UNEXPLAINED_MEMORY_MIB = 4096
"""Inside a container the process list is empty. A desktop takes less than this, and work more."""


class Occupant(NamedTuple):
    owner: str
    process: DeviceProcess | None
    """None for memory that is in use with no process listed."""


def sightings_of(reading: NodeReading, *, ignored: Collection[str]) -> list[GpuStatus]:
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
