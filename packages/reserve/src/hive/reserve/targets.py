"""From a booking to the targets that core runs programs on."""

from hive.core import InputError, Inventory, Target, format_time
from hive.reserve.domain.bookings import Booking, holds_by_node


def targets_of(booking: Booking, inventory: Inventory) -> list[Target]:
    """One for each node of an active booking, with the GPUs that it holds there."""
    _require_active(booking)
    targets = []
    for node_id, holds in holds_by_node(booking).items():
        if not (node := inventory.by_id(node_id)):
            raise InputError(
                f"Booking {booking.id} is on {holds[0].gpu.node}, which is not in your inventory.",
                remedy="Add it with `hive nodes add`.",
            )
        devices = tuple(hold.gpu.id for hold in holds)
        targets.append(Target(node, devices=devices, expires_at=min(hold.end for hold in holds)))
    return targets


def _require_active(booking: Booking) -> None:
    if booking.state == "upcoming":
        raise InputError(f"Booking {booking.id} does not start until {format_time(booking.start)}.")
    if booking.state != "active":
        how = "was cancelled" if booking.state == "cancelled" else "ended"
        raise InputError(
            f"Booking {booking.id} {how} at {format_time(booking.cancelled_at or booking.end)}.",
            remedy="Make a new one with `hive reserve N --for 4h`.",
        )
