"""The results of a probe. None always means unknown, which is neither zero nor free."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from hive.core.domain.nodes import Node
from hive.core.errors import HiveError, InputError

SIMULATED_MODEL_PREFIX = "Simulated"


@dataclass(frozen=True, kw_only=True)
class DeviceProcess:
    """A process that is using a device. A field that is None is unknown.

    Attributes:
        pid: The process id on the node.
        user: The account that runs it. It is None for root in a container.
        memory_mib: The device memory that it uses.
        command: The start of its command line.
        program: The program's name, without its folder or arguments.
        start_ticks: When it started, in clock ticks since boot. Together with the pid, this
            identifies the process even after the pid is reused.
        container: Whether it runs in a container.
        run: The id of the run that it belongs to, if its environment can be read.
        holder: The user whom it claims to work for, by its run's booking or its container's label.
    """

    pid: int
    user: str | None = None
    memory_mib: int | None = None
    command: str | None = None
    program: str | None = None
    start_ticks: int | None = None
    container: bool = False
    run: str | None = None
    holder: str | None = None


@dataclass(frozen=True, kw_only=True)
class Device:
    """A GPU, a MIG slice of one, or a partition of an AMD GPU.

    A measurement that is None is unknown, not zero.

    Attributes:
        id: The key under which its history is stored. This is the UUID or, for a card without a
            unique one, its node and bus address. Partitions that share a UUID add their number to
            it, except for the first.
        index: The GPU's number on its node, which a reboot can change. A slice has its parent's.
        vendor: Who made the GPU.
        uuid: The UUID that the vendor's tool reports.
        model: The product name.
        bus_id: The PCI address.
        parent: For a MIG slice, the id of its GPU.
        mig_index: For a MIG slice, its number on that GPU.
        mig_enabled: Whether this GPU is split, so that only its slices can be used.
        memory_total_mib: The device's memory.
        memory_used_mib: The part of that memory in use.
        utilization_pct: How busy the device is, from 0 to 100.
        temperature_c: The temperature in degrees Celsius.
        power_w: The power draw in watts.
        processes: The processes that use it. An empty tuple means idle, and None means unknown.
        error: Why the device is broken, if it is.
        warning: A problem that the vendor's tool reported along with this reading.
        has_unique_uuid: False if `uuid` is missing, a placeholder, or shared with another device.
        partition: The number of this partition on its AMD GPU, or None if it is not a partition.
        runtime_index: The number by which ROCm selects this AMD device. It may differ from `index`.
    """

    id: str
    index: int
    vendor: Literal["nvidia", "amd"]
    uuid: str | None = None
    model: str | None = None
    bus_id: str | None = None
    parent: str | None = None
    mig_index: int | None = None
    mig_enabled: bool = False
    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    utilization_pct: int | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    processes: tuple[DeviceProcess, ...] | None = None
    error: str | None = None
    warning: str | None = None
    has_unique_uuid: bool = True
    partition: int | None = None
    runtime_index: int | None = None

    @property
    def name(self) -> str:
        """The name that follows the slash in a selector: `3`, or `3:1` for a MIG slice."""
        return str(self.index) if self.mig_index is None else f"{self.index}:{self.mig_index}"

    @property
    def simulated(self) -> bool:
        """Whether this is a sandbox's simulated GPU rather than real hardware."""
        return (self.model or "").startswith(SIMULATED_MODEL_PREFIX)


@dataclass(frozen=True, kw_only=True)
class NodeReading:
    """The state of a node at one moment. A measurement that is None is unknown.

    Attributes:
        node: The node that was probed.
        taken_at: When the probe finished.
        error: Why the probe failed, wholly or in part. `devices` may then be incomplete.
        devices: The GPUs, each followed by its MIG slices.
        login: The account that the probe ran as.
        boot_id: An id that changes whenever the node reboots.
        cpus: The number of logical CPUs.
        load: The load average over one minute.
        cpu_ticks: The busy and the total clock ticks since boot. Two readings give the CPU usage
            between them.
        memory_total_mib: The node's main memory.
        memory_used_mib: The part of that memory in use.
        disk_total_mib: The size of the file system that holds the home folder.
        disk_used_mib: The part of that file system in use.
    """

    node: Node
    taken_at: datetime
    error: str | None = None
    devices: tuple[Device, ...] = ()
    login: str | None = None
    boot_id: str | None = None
    cpus: int | None = None
    load: float | None = None
    cpu_ticks: tuple[int, int] | None = None
    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    disk_total_mib: int | None = None
    disk_used_mib: int | None = None

    def select_devices(self, references: Iterable[str] | None) -> tuple[Device, ...]:
        """Look up devices of this node by name, id or UUID.

        Args:
            references: The devices to find, as in `Target.devices`. None selects all.

        Returns:
            The devices in the order given, without duplicates.

        Raises:
            InputError: The node has no such device.
            HiveError: A device is missing from a reading that has an `error`.
        """
        if references is None:
            return self.devices
        return tuple(dict.fromkeys(self._find(reference) for reference in references))

    def unshared_uuid(self, device: Device) -> str | None:
        """Return a device's UUID if it identifies that device on this node.

        Args:
            device: One of this reading's devices.

        Returns:
            The UUID, or None if it is missing or another device has the same one.
        """
        uuids = [other.uuid for other in self.devices]
        return device.uuid if uuids.count(device.uuid) == 1 else None

    def _find(self, reference: str) -> Device:
        for device in self.devices:
            if reference.lower() in (device.name, device.id.lower()):
                return device
        # A booking may name a card by a UUID that later proved not to be unique.
        for device in self.devices:
            if device.uuid and reference.lower() == device.uuid.lower():
                return device
        if self.error:
            raise HiveError(f"Cannot read device {reference} of {self.node.name}: {self.error}")
        names = ", ".join(device.name for device in self.devices) or "none"
        raise InputError(f"{self.node.name} has no device {reference}. It has {names}.")
