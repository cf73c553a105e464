"""Keeps one GPU from counting twice, and two GPUs from counting as one, across nodes.

A boot id tells a machine with two names in the inventory from two machines.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from hive.core import Device, NodeReading
from hive.reserve.domain.nodes import GpuStatus
from hive.reserve.service.sightings import sightings_of


def distinct_sightings(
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
        sightings = sightings_of(reading, ignored=ignored)
        for device, sighting in zip(reading.devices, sightings, strict=True):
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
