"""A cloud node that is stopped and started has other GPUs, which take the old ones' places."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.devices import Gpu, fold_gpus
from hive.reserve.domain.jobs import Where
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.spans import NEVER, span, tick
from hive.reserve.domain.watching import WATCHER
from hive.reserve.store.database import Transaction

Heirs = Mapping[str, Gpu]
"""By the id of the GPU that each follows."""
Naming = TypeVar("Naming", Hardware, Where)


def succeed(tx: Transaction, newcomers: Iterable[Gpu]) -> None:
    """Each takes over from the retired GPU that had its number. What is over stays as it was."""
    catalog = tx.registry.catalog()
    at = {(gpu.node_id, gpu.position): gpu for gpu in newcomers}
    retired = (catalog.gpus[gpu_id] for gpu_id in catalog.retired_gpus) if at else ()
    if heirs := {old.id: new for old in retired if (new := at.get((old.node_id, old.position)))}:
        _pass_on_bookings(tx, heirs)
        _pass_on_rules(tx, heirs)
        _pass_on_jobs(tx, heirs)


def _pass_on_bookings(tx: Transaction, heirs: Heirs) -> None:
    for booking in tx.bookings.find((tick(tx.now), NEVER)):
        holds = tuple(_inherited(tx, booking, hold, heirs) for hold in booking.holds)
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


def _heirs_to(named: Hardware | Where, heirs: Heirs) -> set[Gpu]:
    return {heirs[gpu_id] for gpu_id in named.devices if gpu_id in heirs}


def _renamed(named: Naming, heirs: Heirs) -> Naming:
    ids = {heirs[gpu_id].id if gpu_id in heirs else gpu_id for gpu_id in named.devices}
    return replace(named, devices=tuple(sorted(ids)))


def _note(tx: Transaction, subject: str, moved: Iterable[Gpu]) -> None:
    tx.audit.add(WATCHER, "move", subject, f"to the new {fold_gpus(moved)}")


def _inherited(tx: Transaction, booking: Booking, hold: Hold, heirs: Heirs) -> Hold:
    """A GPU that has been here before may have holds of its own."""
    heir = heirs.get(hold.gpu.id)
    if (
        not heir
        or not hold.outlasts(tx.now)
        or any(other.gpu.id == heir.id for other in booking.holds)
        or tx.holds.booking_on(heir.id, span(hold.start, hold.end))
    ):
        return hold
    return replace(hold, gpu=heir)
