"""Gives each GPU of a node a unique id, even if its UUID is missing or duplicated."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from hive.core.devices.readings import Device

_PLACEHOLDER = re.compile(r"(?i)(GPU-|0x)?([0-]{16,}|[f-]{16,}|[?-]+)?")


def with_unique_ids(gpus: Sequence[Device], node_id: str) -> list[Device]:
    """Return the GPUs with their final ids, given GPUs whose id is their UUID or is empty.

    The partitions of a card may share its UUID. The first keeps that as its id, so a card has the
    same id whether it is partitioned or not, and the others add their number to it. A GPU whose
    UUID is missing, a placeholder or that of another card is identified by its address.
    """
    sharing = defaultdict(list)
    for gpu in gpus:
        sharing[gpu.id].append(gpu)

    def identified(gpu: Device) -> Device:
        group = sharing[gpu.id]
        is_one_card = len(group) == 1 or (
            gpu.partition is not None and len({pci_slot(other.bus_id) for other in group}) == 1
        )
        if _PLACEHOLDER.fullmatch(gpu.id) or not is_one_card:
            return replace(gpu, id=f"{node_id}/{_address(gpu, gpus)}", has_unique_uuid=False)
        if len(group) == 1:
            return gpu
        suffix = f".{gpu.partition}" if gpu.partition else ""
        return replace(gpu, id=gpu.id + suffix, has_unique_uuid=False)

    return [identified(gpu) for gpu in gpus]


def pci_slot(bus_id: str | None) -> str | None:
    """Return a PCI address without its function number. A card's partitions share this part."""
    return bus_id and bus_id.lower().partition(".")[0]


def _address(gpu: Device, gpus: Sequence[Device]) -> str:
    """Return the GPU's bus address, or its index if that address is missing or already taken."""
    first_at_address = next(other for other in gpus if other.bus_id == gpu.bus_id)
    return gpu.bus_id if gpu.bus_id and first_at_address is gpu else str(gpu.index)
