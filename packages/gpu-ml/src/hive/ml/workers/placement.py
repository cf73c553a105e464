"""Decides which workers a selection gets: one for each GPU, or one for a node without any."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hive.core import Device, HiveError, NodeError, NodeReading, Target, fold_names, probe

log = logging.getLogger("hive")


@dataclass(frozen=True, kw_only=True)
class WorkerSlot:
    """The node, GPU and share of resources that one worker gets."""

    target: Target
    device: Device | None
    share: float
    """The worker's fraction of the node's cores and memory. The rest goes with the other GPUs."""

    @property
    def node(self) -> str:
        """The name of the worker's node."""
        return self.target.node.name

    @property
    def name(self) -> str:
        """The worker's name: `node/gpu`, or the node's name if it has no GPU."""
        return f"{self.node}/{self.device.name}" if self.device else self.node

    @property
    def has_cuda(self) -> bool:
        """Whether the worker has a real NVIDIA GPU."""
        return bool(self.device and self.device.vendor == "nvidia" and not self.device.simulated)


def plan_workers(targets: Sequence[Target]) -> list[WorkerSlot]:
    """Probe the targets, and return a slot for each worker to start.

    A node or GPU that does not work is skipped with a warning. If nothing is left, its error is
    raised.
    """
    readings = probe(target.node for target in targets)
    outcomes = [
        outcome
        for target, reading in zip(targets, readings, strict=True)
        for outcome in _slots_or_errors(target, reading)
    ]
    slots = list({slot.name: slot for slot in outcomes if isinstance(slot, WorkerSlot)}.values())
    errors = [error for error in outcomes if isinstance(error, HiveError)]
    if not slots:
        raise errors[0]
    for error in errors:
        log.warning("No worker is started there: %s", error.one_line)
    _warn_of_unused_gpus(slots)
    return slots


def nodes_of(slots: Sequence[WorkerSlot]) -> list[Target]:
    """Return each node of the slots once, as a target with no devices selected."""
    return list({slot.node: replace(slot.target, devices=None) for slot in slots}.values())


def _slots_or_errors(target: Target, reading: NodeReading) -> Iterator[WorkerSlot | HiveError]:
    name = target.node.name
    if reading.error and not reading.devices:
        cause = reading.error if f" {name} " in f" {reading.error}" else f"{name}: {reading.error}"
        yield NodeError(cause, remedy="See `hive doctor`.")
        return
    devices = _usable_devices(reading.select_devices(target.devices), reading)
    if not devices:
        yield WorkerSlot(target=target, device=None, share=1.0)
    share = 1 / max(len(_usable_devices(reading.devices, reading)), 1)
    for device in devices:
        if device.error:
            yield HiveError(f"{name}/{device.name} is broken: {device.error}")
        else:
            yield WorkerSlot(
                target=replace(target, devices=(device.id,)), device=device, share=share
            )


def _usable_devices(devices: Sequence[Device], reading: NodeReading) -> list[Device]:
    """Return the devices, with each GPU that MIG has split replaced by its slices."""
    split = {device.id for device in devices if device.mig_enabled}
    chosen = (device for device in reading.devices if device in devices or device.parent in split)
    return [device for device in chosen if not device.mig_enabled]


def _warn_of_unused_gpus(slots: Sequence[WorkerSlot]) -> None:
    idle = [(slot.node, slot.device) for slot in slots if slot.device and not slot.has_cuda]
    for simulated, what in ((True, "simulated"), (False, "not NVIDIA's")):
        if nodes := {node for node, device in idle if device.simulated == simulated}:
            names = fold_names(sorted(nodes))
            log.warning("The GPUs of %s are %s, so its workers compute on the CPU.", names, what)
