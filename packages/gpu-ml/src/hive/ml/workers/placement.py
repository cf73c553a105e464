"""Decides which workers a selection gets: one for each GPU, or one for a node without any."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hive.core import Device, HiveError, NodeError, NodeReading, Target, fold_names, probe

log = logging.getLogger("hive")


@dataclass(frozen=True, kw_only=True)
class Seat:
    """The place of one worker."""

    target: Target
    device: Device | None
    share: float
    """Of the node's cores and memory. The rest belongs to whoever has its other GPUs."""

    @property
    def node(self) -> str:
        return self.target.node.name

    @property
    def name(self) -> str:
        return f"{self.node}/{self.device.name}" if self.device else self.node

    @property
    def has_cuda(self) -> bool:
        return bool(self.device and self.device.vendor == "nvidia" and not self.device.simulated)


def seats_for(targets: Sequence[Target]) -> list[Seat]:
    """A node or GPU that does not work is left out with a warning, unless nothing else is left."""
    readings = probe(target.node for target in targets)
    found = [
        each
        for target, reading in zip(targets, readings, strict=True)
        for each in _seats_or_faults(target, reading)
    ]
    seats = list({seat.name: seat for seat in found if isinstance(seat, Seat)}.values())
    faults = [fault for fault in found if isinstance(fault, HiveError)]
    if not seats:
        raise faults[0]
    for fault in faults:
        log.warning("No worker is started there: %s", fault.one_line)
    _tell_of_idle_gpus(seats)
    return seats


def nodes_of(seats: Sequence[Seat]) -> list[Target]:
    """Each node once, with none of its devices."""
    return list({seat.node: replace(seat.target, devices=None) for seat in seats}.values())


def _seats_or_faults(target: Target, reading: NodeReading) -> Iterator[Seat | HiveError]:
    name = target.node.name
    if reading.error and not reading.devices:
        cause = reading.error if f" {name} " in f" {reading.error}" else f"{name}: {reading.error}"
        yield NodeError(cause, remedy="See `hive doctor`.")
        return
    devices = _whole(reading.select_devices(target.devices), reading)
    if not devices:
        yield Seat(target=target, device=None, share=1.0)
    share = 1 / max(len(_whole(reading.devices, reading)), 1)
    for device in devices:
        if device.error:
            yield HiveError(f"{name}/{device.name} is broken: {device.error}")
        else:
            yield Seat(target=replace(target, devices=(device.id,)), device=device, share=share)


def _whole(devices: Sequence[Device], reading: NodeReading) -> list[Device]:
    """A GPU that MIG has split can be used only through its slices."""
    split = {device.id for device in devices if device.mig_enabled}
    chosen = (device for device in reading.devices if device in devices or device.parent in split)
    return [device for device in chosen if not device.mig_enabled]


def _tell_of_idle_gpus(seats: Sequence[Seat]) -> None:
    idle = [(seat.node, seat.device) for seat in seats if seat.device and not seat.has_cuda]
    for simulated, what in ((True, "simulated"), (False, "not NVIDIA's")):
        if nodes := {node for node, device in idle if device.simulated == simulated}:
            names = fold_names(sorted(nodes))
            log.warning("The GPUs of %s are %s, so its workers compute on the CPU.", names, what)
