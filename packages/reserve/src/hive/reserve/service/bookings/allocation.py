"""Gives a booking its GPUs: when it is made or placed anew, and when GPUs of it fail."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from hive.core import InputError, RefusedError, format_time
from hive.reserve.domain.bookings import (
    LEASE,
    Booking,
    Hold,
    holds_by_node,
    holds_the_same,
    in_order,
)
from hive.reserve.domain.errors import ConflictError, ForbiddenError
from hive.reserve.domain.nodes import Gpu, GpuStatus
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.requests import BookingRequest, EditOptions, check_duration
from hive.reserve.domain.spans import moment, tick, ticks
from hive.reserve.service import descriptions
from hive.reserve.service.bookings import impact
from hive.reserve.service.bookings.planner import PlacementRequest, Planner
from hive.reserve.service.bookings.refusals import (
    check_length,
    refusal,
    require_enough,
    too_far_ahead,
)
from hive.reserve.service.nodes.catalog import GpuSnapshot, pool_of, require_every_target
from hive.reserve.service.permissions import is_admin, own_booking
from hive.reserve.store.database import Transaction

LATENESS = timedelta(minutes=2)
"""A start this long ago means now: it was typed to the minute, and the nodes took time to read."""


def book(tx: Transaction, user: str, request: BookingRequest, gpu_snapshot: GpuSnapshot) -> Booking:
    booking = tx.bookings.add(offer(tx, user, request, gpu_snapshot))
    tx.audit.add(user, "book", f"booking:{booking.id}", descriptions.booking(booking))
    return booking


def offer(
    tx: Transaction, user: str, request: BookingRequest, gpu_snapshot: GpuSnapshot
) -> Booking:
    """The booking that the request would get, which has no id yet."""
    holder = request.holder or user
    if holder != user and not is_admin(tx, user):
        raise ForbiddenError("Only an admin can book for someone else.")
    draft = Booking(
        id=0,
        user=holder,
        title=request.title or None,
        description=request.description or None,
        holds=(),
        as_of=tx.now,
        created_at=tx.now,
        lease_end=tx.now + LEASE if request.leased else None,
    )
    return _placed(tx, user, draft, request, gpu_snapshot)


def rebook(
    tx: Transaction,
    user: str,
    booking_id: int,
    request: BookingRequest,
    gpu_snapshot: GpuSnapshot,
    options: EditOptions,
    *,
    placed: Booking | None,
) -> Booking:
    old = own_booking(tx, user, booking_id, version=options.version)
    require_upcoming(old)
    if placed and not holds_the_same(old, placed):
        raise ConflictError(f"Booking {old.id} was changed meanwhile.")
    draft = reworded(old, request.title, request.description)
    new = _placed(tx, user, draft, request, gpu_snapshot)
    if options.spare_jobs:
        impact.refuse_if_cut_short(tx, old, new)
    booking = tx.bookings.save_with_other_gpus(new)
    detail = descriptions.with_reason(descriptions.booking(booking), options.reason)
    tx.audit.add(user, "move", f"booking:{booking.id}", detail)
    impact.notify_holder(tx, user, old, booking, why=options.reason)
    return booking


def reworded(booking: Booking, title: str | None, description: str | None) -> Booking:
    """None keeps a text, and an empty one removes it."""
    return replace(
        booking,
        title=booking.title if title is None else title or None,
        description=booking.description if description is None else description or None,
    )


def require_upcoming(booking: Booking) -> None:
    require_live(booking)
    if booking.state == "active":
        raise InputError(
            f"Booking {booking.id} has started, so it cannot be moved.",
            remedy="Extend or release it, or make a new one.",
        )


def require_live(booking: Booking) -> None:
    if booking.state in ("ended", "cancelled"):
        how = "has already ended" if booking.state == "ended" else "was cancelled"
        raise InputError(f"Booking {booking.id} {how}.")


def not_past(start: datetime | None, now: datetime) -> int:
    if start and start < now - LATENESS:
        raise InputError(f"The start, {format_time(start)}, is in the past.")
    return tick(max(start or now, now))


def length_until(end: datetime, start: int, now: datetime) -> int:
    if end <= now:
        raise InputError(f"The end, {format_time(end)}, is in the past.")
    if tick(end) <= start:
        raise InputError("The booking would not end after it starts.")
    check_duration(duration := end - moment(start))
    return ticks(duration)


def settle(
    planner: Planner, gpu_snapshot: GpuSnapshot | None, *, earliest: bool
) -> tuple[int, list[Gpu]]:
    """The start and the GPUs that the wish gets, within every rule."""
    placement = planner.placement
    check_length(planner)
    if limit := too_far_ahead(planner, placement.start):
        raise RefusedError(f"The {limit}.", remedy="Book it nearer the time.")
    if not planner.excess(placement.span) and (gpus := planner.place(placement.span)):
        return placement.start, gpus
    fits = planner.earliest()
    may_take = earliest and fits is not None and not too_far_ahead(planner, fits)
    if fits and may_take and (gpus := planner.place((fits, fits + placement.length))):
        return fits, gpus
    raise refusal(planner, gpu_snapshot, fits=fits)


def _placed(
    tx: Transaction, user: str, draft: Booking, request: BookingRequest, gpu_snapshot: GpuSnapshot
) -> Booking:
    placement = _placement_request(tx, user, draft, request, gpu_snapshot)
    if request.count is None:
        require_every_target(gpu_snapshot)
    require_enough(request, gpu_snapshot, placement.pool)
    start, gpus = settle(Planner(tx, placement), gpu_snapshot, earliest=request.earliest)
    first, last = moment(start), moment(start + placement.length)
    return replace(draft, holds=in_order(Hold(gpu=gpu, start=first, end=last) for gpu in gpus))


def _placement_request(
    tx: Transaction, user: str, draft: Booking, request: BookingRequest, gpu_snapshot: GpuSnapshot
) -> PlacementRequest:
    start = not_past(request.start, tx.now)
    return PlacementRequest(
        asker=user,
        holder=draft.user,
        pool=pool_of(gpu_snapshot, request.model, request.min_memory_mib),
        shape=Shape(count=request.count, nodes=request.nodes),
        start=start,
        length=(
            length_until(request.end, start, tx.now)
            if request.end
            else ticks(request.duration or timedelta())
        ),
        made_at=tick(draft.created_at),
        replaces=draft.id,
        prefer_node=request.prefer_node,
    )


def replace_gpus(
    tx: Transaction, user: str, booking: Booking, failed: Collection[str], gpu_snapshot: GpuSnapshot
) -> Booking | None:
    """All of them, within the holder's grants, or else None and no change.

    GPUs that were on one node stay on one node: the same if it has room, or else all move together.
    """
    nodes = holds_by_node(booking)
    ready = [one for one in gpu_snapshot.statuses if one.condition == "ready"]
    spare = [one for one in ready if all(one.gpu.id != hold.gpu.id for hold in booking.holds)]

    def equals(holds: Sequence[Hold], among: Sequence[GpuStatus]) -> list[Hold] | None:
        gpus = _equals(tx, user, booking, holds, among, gpu_snapshot)
        return [replace(h, gpu=gpu) for h, gpu in zip(holds, gpus, strict=True)] if gpus else None

    for node_id, holds in list(nodes.items()):
        if not (lost := [hold for hold in holds if hold.gpu.id in failed]):
            continue
        if beside := equals(lost, [one for one in spare if one.gpu.node_id == node_id]):
            nodes[node_id] = [hold for hold in holds if hold not in lost] + beside
        elif apart := equals(holds, [one for one in spare if one.gpu.node_id not in nodes]):
            nodes[node_id], nodes[apart[0].gpu.node_id] = [], apart
        else:
            return None
    moved = in_order(hold for holds in nodes.values() for hold in holds)
    return tx.bookings.save_with_other_gpus(replace(booking, holds=moved))


def _equals(
    tx: Transaction,
    user: str,
    booking: Booking,
    holds: Sequence[Hold],
    among: Sequence[GpuStatus],
    gpu_snapshot: GpuSnapshot,
) -> list[Gpu] | None:
    kinds = {_kind(hold.gpu) for hold in holds}
    offered = [one for one in among if kinds == {_kind(one.gpu)}]
    if not offered or not holds[0].gpu.model:
        return None
    placement = PlacementRequest(
        asker=user,
        holder=booking.user,
        pool=Pool(
            offered, everything=gpu_snapshot.statuses, expiries=gpu_snapshot.probe_result.expiries
        ),
        shape=Shape(count=len(holds)),
        start=tick(holds[0].start),
        length=ticks(max(hold.end for hold in holds) - holds[0].start),
        made_at=tick(booking.created_at),
        replaces=booking.id,
    )
    return Planner(tx, placement).place(placement.span)


def _kind(gpu: Gpu) -> tuple[str | None, int]:
    """To the GiB, since drivers and ECC differ in what they keep back."""
    return gpu.model, round((gpu.memory_total_mib or 0) / 1024)
