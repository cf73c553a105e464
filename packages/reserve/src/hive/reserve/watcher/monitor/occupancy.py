"""Who holds each GPU and who is on it, as far as fresh readings show."""

from collections.abc import Collection
from dataclasses import dataclass

from hive.core import NodeReading
from hive.reserve.domain.availability import Holder
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.spans import tick
from hive.reserve.service.duplicates import ambiguous_ids
from hive.reserve.service.planning import first_holders
from hive.reserve.service.sightings import Occupant, gpu_of, occupants
from hive.reserve.store.database import Transaction


@dataclass(frozen=True, kw_only=True)
class GpuOccupancy:
    """A GPU or a MIG slice whose processes are known."""

    gpu: Gpu
    reading: NodeReading
    occupants: list[Occupant]
    holder: Holder | None


def spots_of(
    tx: Transaction, readings: Collection[NodeReading], ignored: Collection[str]
) -> dict[str, GpuOccupancy]:
    """By the GPU's id, so that a machine with two names counts once.

    An id that two machines report is left out, or one's processes would meet the other's booking.
    """
    ambiguous = set(ambiguous_ids(readings))
    holders = first_holders(tx, (tick(tx.now), tick(tx.now) + 1))
    return {
        device.id: GpuOccupancy(
            gpu=gpu_of(device, reading.node),
            reading=reading,
            occupants=occupants(device, reading, ignored),
            holder=holders.get(device.id),
        )
        for reading in readings
        for device in reading.devices
        if device.processes is not None and not device.error and not device.mig_enabled
        if device.id not in ambiguous
    }
