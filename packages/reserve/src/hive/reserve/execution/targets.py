"""The conversion of bookings and jobs into the targets on which core runs programs."""

from hive.core import HiveError, InputError, Inventory, NodeError, Target, format_time
from hive.reserve.domain.bookings import Booking, holds_by_node
from hive.reserve.domain.jobs import Attempt, Job, Place
from hive.reserve.domain.runs import end_on


def booking_targets(booking: Booking, inventory: Inventory) -> list[Target]:
    """Return a target for each node of an active booking, with the GPUs that it holds there."""
    _require_active(booking)
    targets = []
    for node_id, holds in holds_by_node(booking).items():
        if not (node := inventory.by_id(node_id)):
            raise InputError(
                f"Booking {booking.id} is on {holds[0].gpu.node}, which is not in your inventory.",
                remedy="Add it with `hive nodes add`.",
            )
        devices = tuple(hold.gpu.id for hold in holds)
        end = end_on(booking, [node_id])
        claim = f"booking:{booking.id}"
        targets.append(
            Target(node, devices=devices, holder=booking.user, expires_at=end, claim=claim)
        )
    return targets


def attempt_targets(job: Job, attempt: Attempt, inventory: Inventory) -> dict[int, Target]:
    """Return the targets of an attempt by rank, omitting nodes that are not in the inventory."""
    return {
        rank: Target(
            node,
            devices=place.devices,
            login=place.login,
            holder=job.user,
            expires_at=attempt.deadline,
            run=attempt.run,
            rank=rank,
        )
        for rank, place in enumerate(attempt.places)
        if (node := inventory.by_id(place.node_id))
    }


def last_started_attempt(job: Job) -> Attempt:
    """Return the job's latest attempt that started, or raise InputError if none did."""
    if not job.started:
        state = "never started" if job.finished else "has not started yet"
        raise InputError(f"Job {job.id} {state}.", remedy=job.reason)
    return job.started[-1]


def started_targets(job: Job, inventory: Inventory) -> list[Target]:
    """Return the target of every rank of the job's latest started attempt."""
    attempt = last_started_attempt(job)
    ranks = attempt_targets(job, attempt, inventory)
    for rank, place in enumerate(attempt.places):
        if rank not in ranks:
            raise _not_in_inventory(InputError, job, place)
    return list(ranks.values())


def started_target(job: Job, inventory: Inventory, attempt: Attempt, rank: int) -> Target:
    """Return the target of one rank, even if other ranks' nodes have left the inventory."""
    if rank not in (ranks := attempt_targets(job, attempt, inventory)):
        # A caller that reads every rank goes on to the next one after a NodeError.
        raise _not_in_inventory(NodeError if ranks else InputError, job, attempt.places[rank])
    return ranks[rank]


def _not_in_inventory(error_type: type[HiveError], job: Job, place: Place) -> HiveError:
    return error_type(
        f"Job {job.id} is on {place.node}, which is not in your inventory.",
        remedy="Add it with `hive nodes add`.",
    )


def _require_active(booking: Booking) -> None:
    if booking.state == "upcoming":
        raise InputError(f"Booking {booking.id} does not start until {format_time(booking.start)}.")
    if booking.state != "active":
        how = "was cancelled" if booking.state == "cancelled" else "ended"
        raise InputError(
            f"Booking {booking.id} {how} at {format_time(booking.cancelled_at or booking.end)}.",
            remedy="Make a new booking with `hive reserve N --for 4h`.",
        )
