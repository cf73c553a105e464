"""From core's readings to what a booking needs to know about each GPU."""

from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from hive.core import Device, DeviceProcess, Node, NodeReading
from hive.reserve.domain.devices import OWN_LOGIN, UNKNOWN_USER, Condition, Gpu, Sighting

UNEXPLAINED_MEMORY_MIB = 4096
"""Inside a container the process list is empty. A desktop takes less than this, and work more."""


def sightings_of(reading: NodeReading, *, ignored: Collection[str]) -> list[Sighting]:
    return [
        Sighting(
            gpu=_gpu(device, reading.node),
            condition=_condition(device),
            error=device.error,
            users=tuple(dict.fromkeys(_users(device, reading, ignored))),
            utilization_pct=device.utilization_pct,
            memory_used_mib=device.memory_used_mib,
        )
        for device in reading.devices
    ]


def _gpu(device: Device, node: Node) -> Gpu:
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


def _users(device: Device, reading: NodeReading, ignored: Collection[str]) -> Iterator[str]:
    if device.processes == () and (device.memory_used_mib or 0) > UNEXPLAINED_MEMORY_MIB:
        yield UNKNOWN_USER
    for process in device.processes or ():
        if _program(process) not in ignored:
            yield _owner(process, reading)


def _program(process: DeviceProcess) -> str:
    return PurePosixPath((process.command or "").partition(" ")[0]).name


def _owner(process: DeviceProcess, reading: NodeReading) -> str:
    if process.user is None or process.container:
        return UNKNOWN_USER
    if process.user == reading.login:
        return UNKNOWN_USER if reading.node.shared_login else OWN_LOGIN
    return process.user
