"""From core's readings to what a booking needs to know about each GPU."""

import re
from collections.abc import Collection
from typing import NamedTuple

from hive.core import Device, DeviceProcess, Node, NodeReading
from hive.reserve.domain.devices import OWN_LOGIN, UNKNOWN_USER, Condition, Gpu, Sighting

UNEXPLAINED_MEMORY_MIB = 4096
"""Inside a container the process list is empty. A desktop takes less than this, and work more."""

_MAY_BE_CUT_OFF_BYTES = 299
"""The probe reads 300 bytes of a command, and drops a space at their end."""
_MAY_CONTINUE_A_PATH = re.compile(r"[^/]*[^/ =]/")
"""Words whose first slash does not begin an absolute path, as in `/data` or `--out=/data`."""
_PUBLIC_PROGRAM = re.compile(r"/(usr|bin|sbin)/.*|(.*/)?(python[\d.]*|julia|java|Rscript|ollama)")
"""Programs of the system and common runtimes, whose names tell nothing of a user's folders."""


class Occupant(NamedTuple):
    owner: str
    process: DeviceProcess | None
    """None for memory that is in use with no process listed."""


def sightings_of(reading: NodeReading, *, ignored: Collection[str]) -> list[Sighting]:
    return [
        Sighting(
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
    counted = (process for process in device.processes or () if _first_name(process) not in ignored)
    return [Occupant(owner_of(process, reading), process) for process in counted]


def program_of(process: DeviceProcess) -> str:
    """Return the program's name for others to see, or "" if it may be part of a folder's name.

    The probe joins the arguments with spaces, so `/home/ann/My Project/train` looks just like
    `/home/ann/train data/set`.
    """
    command = process.command or ""
    path, _, rest = command.partition(" ")
    is_cut_off = "/" not in rest and len(command.encode()) >= _MAY_BE_CUT_OFF_BYTES
    is_uncertain = is_cut_off or _MAY_CONTINUE_A_PATH.match(rest)
    return "" if is_uncertain and not _PUBLIC_PROGRAM.fullmatch(path) else _first_name(process)


def _first_name(process: DeviceProcess) -> str:
    """Return the last part of the path that the command begins with, up to any space."""
    return (process.command or "").partition(" ")[0].rpartition("/")[2]


def owner_of(process: DeviceProcess, reading: NodeReading) -> str:
    if process.holder:
        return process.holder
    if process.user is None or process.container:
        return UNKNOWN_USER
    if process.user == reading.login:
        return UNKNOWN_USER if reading.node.shared_login else OWN_LOGIN
    return process.user
