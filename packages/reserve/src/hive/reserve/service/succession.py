"""Moves bookings, rules and jobs from a GPU's old id to the id that has taken its place.

That happens when a cloud node is stopped and started and has other GPUs, and when a card gains or
loses a UUID of its own, as after a change of its driver.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.jobs import NodeConstraint
from hive.reserve.domain.nodes import Gpu, fold_gpus
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.spans import NEVER, span, tick
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service.survey import ProbeResult
from hive.reserve.store.database import Transaction

Heirs = Mapping[str, Gpu]
"""By the id of the GPU that each follows."""
Naming = TypeVar("Naming", Hardware, NodeConstraint)


class _Newcomers:
    """The GPUs that a survey has shown for the first time, or again after they were retired."""

    def __init__(self, gpus: Iterable[Gpu], survey: ProbeResult) -> None:
        self._at = {(gpu.node_id, gpu.position): gpu for gpu in gpus}
        self._seen = {sighting.gpu.id for sighting in survey.seen}
        self._in_clusters = {one.node.id for one in survey.readings if one.node.cluster}

    def heir_to(self, old: Gpu) -> Gpu | None:
        """Return the newcomer that has this GPU's number and takes over from it, if any."""
        new = self._at.get((old.node_id, old.position))
        if not new or old.id in self._seen:
            return None
        # Outside clusters, one UUID in place of another is an admin's work, and may be any card.
        may_be_same_card = (old.is_known_by_place or new.is_known_by_place) and (
            old.memory_total_mib == new.memory_total_mib
        )
        return new if may_be_same_card or new.node_id in self._in_clusters else None


def succeed(tx: Transaction, gpus: Sequence[Gpu], survey: ProbeResult) -> None:
    """Let these new GPUs take over from those that had their numbers. What is over stays."""
    newcomers, known = _Newcomers(gpus, survey), tx.registry.catalog().gpus.values()
    heirs = {old.id: new for old in known if (new := newcomers.heir_to(old))}
    # A placeholder UUID may have holds on several nodes, while the catalog has it on only one.
    if heirs or any(gpu.is_known_by_place for gpu in gpus):
        _pass_on_bookings(tx, newcomers)
    if heirs:
        _pass_on_rules(tx, heirs)
        _pass_on_jobs(tx, heirs)


def _pass_on_bookings(tx: Transaction, newcomers: _Newcomers) -> None:
    for booking in tx.bookings.find((tick(tx.now), NEVER)):
        holds = tuple(
            _inherited(tx, booking, hold, newcomers.heir_to(hold.gpu)) for hold in booking.holds
        )
        if moved := [hold.gpu for hold in holds if hold not in booking.holds]:
            tx.bookings.save_with_other_gpus(replace(booking, holds=holds))
            _note(tx, f"booking:{booking.id}", moved)


def _pass_on_rules(tx: Transaction, heirs: Heirs) -> None:
    for grant in tx.rules.policy().rules.grants:
        if moved := _heirs_to(grant.hardware, heirs):
            tx.rules.save_rule(replace(grant, hardware=_renamed(grant.hardware, heirs)))
            _note(tx, f"grant:{grant.name}", moved)
    for block in tx.rules.maintenance():
        if moved := _heirs_to(block.hardware, heirs):
            tx.rules.move_maintenance(block, _renamed(block.hardware, heirs))
            _note(tx, f"maintenance:{block.id}", moved)


def _pass_on_jobs(tx: Transaction, heirs: Heirs) -> None:
    """Finished ones too, for `rerun`. Where they ran is in their attempts."""
    for number, definition in tx.jobs.naming_devices().items():
        if definition.where and _heirs_to(definition.where, heirs):
            tx.jobs.redefine(number, replace(definition, where=_renamed(definition.where, heirs)))


def _heirs_to(named: Hardware | NodeConstraint, heirs: Heirs) -> set[Gpu]:
    return {heirs[gpu_id] for gpu_id in named.devices if gpu_id in heirs}


def _renamed(named: Naming, heirs: Heirs) -> Naming:
    ids = {heirs[gpu_id].id if gpu_id in heirs else gpu_id for gpu_id in named.devices}
    return replace(named, devices=tuple(sorted(ids)))


def _note(tx: Transaction, subject: str, moved: Iterable[Gpu]) -> None:
    tx.audit.add(WATCHER, "move", subject, f"to the new {fold_gpus(moved)}")


def _inherited(tx: Transaction, booking: Booking, hold: Hold, heir: Gpu | None) -> Hold:
    """A GPU that has been here before may have holds of its own."""
    if (
        not heir
        or not hold.outlasts(tx.now)
        or any(other.gpu.id == heir.id for other in booking.holds)
        or tx.holds.booking_on(heir.id, span(hold.start, hold.end))
    ):
        return hold
    return replace(hold, gpu=heir)
