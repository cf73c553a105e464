"""What a probe saw. None always means unknown, which is neither zero nor free."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from hive.core.domain.nodes import Node
from hive.core.errors import HiveError, InputError

SIMULATED_MODEL_PREFIX = "Simulated"


@dataclass(frozen=True, kw_only=True)
class DeviceProcess:
    pid: int
    user: str | None = None
    memory_mib: int | None = None
    command: str | None = None
    program: str | None = None
    """The program's name alone, with nothing of its folder or its arguments."""
    start_ticks: int | None = None
    """When it started, in clock ticks since boot. With the pid, it names one process for good."""
    container: bool = False
    run: str | None = None
    """The run that it belongs to, where its environment can be read."""
    holder: str | None = None
    """Whose work it says that it is: by its run's booking, or by its container's label."""


@dataclass(frozen=True, kw_only=True)
class Device:
    """A GPU, a MIG slice of one, or a partition of an AMD GPU."""

    id: str
    """What history keys on: the UUID, or for a card without one of its own, its node and bus
    address. A partition that shares its card's UUID adds its number, unless it is the first."""
    index: int
    """The GPU's number on its node, which a reboot can change. A slice has its parent's."""
    vendor: Literal["nvidia", "amd"]
    uuid: str | None = None
    model: str | None = None
    bus_id: str | None = None
    parent: str | None = None
    """For a MIG slice, the id of its GPU."""
    mig_index: int | None = None
    mig_enabled: bool = False
    """Whether this GPU is split, so that only its slices can be used."""
    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    utilization_pct: int | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    processes: tuple[DeviceProcess, ...] | None = None
    error: str | None = None
    warning: str | None = None
    """What the vendor's tool complained of, although it gave this reading."""
    has_unique_uuid: bool = True
    """False if `uuid` is missing, a placeholder, or shared with another device of the node."""
    partition: int | None = None
    """The number of this partition on its AMD GPU, or None if the device is no partition."""
    runtime_index: int | None = None
    """The number by which the ROCm runtime selects this AMD device. It may differ from `index`."""

    @property
    def name(self) -> str:
        """What follows the slash in a selector: `3`, or `3:1` for a MIG slice."""
        return str(self.index) if self.mig_index is None else f"{self.index}:{self.mig_index}"

    @property
    def simulated(self) -> bool:
        return (self.model or "").startswith(SIMULATED_MODEL_PREFIX)


@dataclass(frozen=True, kw_only=True)
class NodeReading:
    """One look at a node. With an `error`, `devices` may lack some that the node has."""

    node: Node
    taken_at: datetime
    error: str | None = None
    devices: tuple[Device, ...] = ()
    login: str | None = None
    """The account that the probe ran as."""
    boot_id: str | None = None
    cpus: int | None = None
    load: float | None = None
    """The load average over one minute."""
    cpu_ticks: tuple[int, int] | None = None
    """Clock ticks since boot, busy and in all. Two readings give the load between them."""
    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    disk_total_mib: int | None = None
    """Of the file system that holds the home folder."""
    disk_used_mib: int | None = None

    def select_devices(self, references: Iterable[str] | None) -> tuple[Device, ...]:
        """The devices that a target names, each once. None picks them all."""
        if references is None:
            return self.devices
        return tuple(dict.fromkeys(self._find(reference) for reference in references))

    def unshared_uuid(self, device: Device) -> str | None:
        """Return the device's UUID, unless another device of this node has the same."""
        uuids = [other.uuid for other in self.devices]
        return device.uuid if uuids.count(device.uuid) == 1 else None

    def _find(self, reference: str) -> Device:
        for device in self.devices:
            if reference.lower() in (device.name, device.id.lower()):
                return device
        # A booking may name a card by a UUID that has since turned out not to be its own.
        for device in self.devices:
            if device.uuid and reference.lower() == device.uuid.lower():
                return device
        if self.error:
            raise HiveError(f"Cannot read device {reference} of {self.node.name}: {self.error}")
        names = ", ".join(device.name for device in self.devices) or "none"
        raise InputError(f"{self.node.name} has no device {reference}. It has {names}.")
