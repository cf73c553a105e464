"""A cloud node that is stopped and started has other GPUs, which inherit its bookings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.devices import Gpu, fold_gpus
from hive.reserve.domain.spans import NEVER, span, tick
from hive.reserve.domain.watching import WATCHER
from hive.reserve.store.database import Transaction


def pass_on_bookings(tx: Transaction, newcomers: Iterable[Gpu]) -> None:
    """Each takes over from the retired GPU that had its number. What is over stays as it was."""
    catalog = tx.registry.catalog()
    at = {(gpu.node_id, gpu.position): gpu for gpu in newcomers}
    retired = (catalog.gpus[gpu_id] for gpu_id in catalog.retired_gpus) if at else ()
    heirs = {old.id: new for old in retired if (new := at.get((old.node_id, old.position)))}
    for booking in tx.bookings.find((tick(tx.now), NEVER)) if heirs else ():
        holds = tuple(_inherited(tx, booking, hold, heirs) for hold in booking.holds)
        if moved := [hold.gpu for hold in holds if hold not in booking.holds]:
            tx.bookings.save_with_other_gpus(replace(booking, holds=holds))
            detail = f"to the new {fold_gpus(moved)}"
            tx.audit.add(WATCHER, "move", f"booking:{booking.id}", detail)


def _inherited(tx: Transaction, booking: Booking, hold: Hold, heirs: Mapping[str, Gpu]) -> Hold:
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
