"""Works out which AMD devices are partitions of one card, and how the ROCm runtime numbers them.

rocm-smi and amd-smi list devices by bus address. The runtime, ROCr, counts the GPU nodes of the
kernel's compute driver, KFD, which may be in another order.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hive.core.devices.identity import pci_slot
from hive.core.devices.probe_output import Section
from hive.core.devices.readings import Device


def with_partitions(devices: Sequence[Device]) -> list[Device]:
    """Assign partition numbers to the devices that share a PCI slot.

    An idle partition's memory use is dropped if it may be a sibling's.
    """
    slots = _by_slot(devices)

    def with_partition(device: Device) -> Device:
        siblings = slots.get(pci_slot(device.bus_id), ())
        if len(siblings) < 2:
            return device
        # The PCI function is the partition's number, but some versions give all the same address.
        functions = [(sibling.bus_id or "").partition(".")[2] for sibling in siblings]
        position = siblings.index(device)
        is_numbered = len(set(filter(str.isdecimal, functions))) == len(siblings)
        # The tools may report the whole card's memory for a partition.
        is_shared = not device.processes and any(sibling.processes for sibling in siblings)
        return replace(
            device,
            partition=int(functions[position]) if is_numbered else position,
            memory_used_mib=None if is_shared else device.memory_used_mib,
        )

    return [with_partition(device) for device in devices]


def with_runtime_indices(
    devices: Sequence[Device], reported_nodes: Mapping[int, int], topology: Section | None
) -> list[Device]:
    """Give each device the index under which ROCr knows it, or None if ROCr does not use it.

    `reported_nodes` maps a device index to its KFD node, if the tool reported that. Otherwise
    devices are matched by bus address, and as a last resort they are assumed to be in the tool's
    order.
    """
    kernel_nodes = _kernel_nodes(topology)
    usable = sorted(node for slot_nodes in kernel_nodes.values() for node in slot_nodes)
    usable = usable or sorted(reported_nodes.values()) or [device.index for device in devices]
    nodes = reported_nodes or _matched_by_slot(devices, kernel_nodes)
    if not nodes and len(usable) == len(devices):
        nodes = {device.index: node for device, node in zip(devices, usable, strict=True)}
    indices = {index: usable.index(node) for index, node in nodes.items() if node in usable}
    return [replace(device, runtime_index=indices.get(device.index)) for device in devices]


def _by_slot(devices: Sequence[Device]) -> dict[str | None, list[Device]]:
    slots = defaultdict(list)
    for device in devices:
        if device.bus_id:
            slots[pci_slot(device.bus_id)].append(device)
    return slots


def _kernel_nodes(topology: Section | None) -> dict[str, list[int]]:
    """Return the numbers of the KFD nodes that ROCr can open, in order, by their PCI slot."""
    rows = re.findall(r"(?am)^(\d+) (\d+) (\d+)$", topology.text if topology else "")
    slots = defaultdict(list)
    for node, domain, location in sorted(tuple(map(int, row)) for row in rows):
        slots[f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}"].append(node)
    return slots


def _matched_by_slot(
    devices: Sequence[Device], kernel_nodes: Mapping[str, list[int]]
) -> dict[int, int]:
    """Return the KFD node of each device index. Both list a card's partitions in one order."""
    return {
        device.index: node
        for slot, siblings in _by_slot(devices).items()
        if len(nodes := kernel_nodes.get(slot or "", ())) == len(siblings)
        for device, node in zip(siblings, nodes, strict=True)
    }
