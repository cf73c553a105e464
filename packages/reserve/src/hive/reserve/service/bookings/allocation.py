"""Chooses a booking's GPUs when it is made or rebooked, and when some of them fail."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from hive.core import InputError, RefusedError, format_time
from hive.reserve.domain.bookings import (
    LEASE,
    Booking,
    Hold,
    has_same_holds,
    holds_by_node,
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

START_TOLERANCE = timedelta(minutes=2)
"""A start up to this long ago means now, since it is typed to the minute and probes take time."""


def book(tx: Transaction, user: str, request: BookingRequest, gpu_snapshot: GpuSnapshot) -> Booking:
    """Store the booking that the request gets, and record it in the audit log."""
    booking = tx.bookings.add(offer(tx, user, request, gpu_snapshot))
    tx.audit.add(user, "book", f"booking:{booking.id}", descriptions.booking(booking))
    return booking


def offer(
    tx: Transaction, user: str, request: BookingRequest, gpu_snapshot: GpuSnapshot
) -> Booking:
    """Return the booking that the request would get, without storing it or giving it an id."""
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
    return _with_gpus(tx, user, draft, request, gpu_snapshot)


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
    """Give an upcoming booking the GPUs and times that a new request gets.

    With `placed`, the change is refused unless the booking still has those GPUs and times.
    """
    old = own_booking(tx, user, booking_id, version=options.version)
    require_upcoming(old)
    if placed and not has_same_holds(old, placed):
        raise ConflictError(f"Booking {old.id} was changed meanwhile.")
    draft = with_texts(old, request.title, request.description)
    new = _with_gpus(tx, user, draft, request, gpu_snapshot)
    if options.spare_jobs:
        impact.refuse_ambiguous_id(tx, old, new)
    booking = tx.bookings.save_with_other_gpus(new)
    detail = descriptions.with_reason(descriptions.booking(booking), options.reason)
    tx.audit.add(user, "move", f"booking:{booking.id}", detail)
    impact.notify_holder(tx, user, old, booking, why=options.reason)
    return booking


def with_texts(booking: Booking, title: str | None, description: str | None) -> Booking:
    """Return the booking with a new title and description.

    None keeps a text as it is, and an empty string removes it.
    """
    return replace(
        booking,
        title=booking.title if title is None else title or None,
        description=booking.description if description is None else description or None,
    )


def require_upcoming(booking: Booking) -> None:
    """Raise `InputError` unless the booking has yet to start."""
    require_live(booking)
    if booking.state == "active":
        raise InputError(
            f"Booking {booking.id} has started, so it cannot be moved.",
            remedy="Extend or release it, or make a new one.",
        )


def require_live(booking: Booking) -> None:
    """Raise `InputError` if the booking has ended or was cancelled."""
    if booking.state in ("ended", "cancelled"):
        how = "has already ended" if booking.state == "ended" else "was cancelled"
        raise InputError(f"Booking {booking.id} {how}.")


def checked_start(start: datetime | None, now: datetime) -> int:
    """Return the start in ticks, by default now, and refuse a start in the past."""
    if start and start < now - START_TOLERANCE:
        raise InputError(f"The start, {format_time(start)}, is in the past.")
    return tick(max(start or now, now))


def length_until(end: datetime, start: int, now: datetime) -> int:
    """Return the ticks from `start` to `end`, and refuse an end that is too early or too late."""
    if end <= now:
        raise InputError(f"The end, {format_time(end)}, is in the past.")
    if tick(end) <= start:
        raise InputError("The booking would not end after it starts.")
    check_duration(duration := end - moment(start))
    return ticks(duration)


def allocate(
    planner: Planner, gpu_snapshot: GpuSnapshot | None, *, earliest: bool
) -> tuple[int, list[Gpu]]:
    """Return the start and the GPUs that the request gets under the rules, or refuse it."""
    placement = planner.placement
    check_length(planner)
    if limit := too_far_ahead(planner, placement.start):
        raise RefusedError(f"The {limit}.", remedy="Book it nearer the time.")
    if not planner.excess(placement.span) and (gpus := planner.place(placement.span)):
        return placement.start, gpus
    earliest_start = planner.earliest()
    may_take = (
        earliest and earliest_start is not None and not too_far_ahead(planner, earliest_start)
    )
    if (
        earliest_start
        and may_take
        and (gpus := planner.place((earliest_start, earliest_start + placement.length)))
    ):
        return earliest_start, gpus
    raise refusal(planner, gpu_snapshot, fits=earliest_start)


def _with_gpus(
    tx: Transaction, user: str, draft: Booking, request: BookingRequest, gpu_snapshot: GpuSnapshot
) -> Booking:
    placement = _placement_request(tx, user, draft, request, gpu_snapshot)
    if request.count is None:
        require_every_target(gpu_snapshot)
    require_enough(request, gpu_snapshot, placement.pool)
    start, gpus = allocate(Planner(tx, placement), gpu_snapshot, earliest=request.earliest)
    first, last = moment(start), moment(start + placement.length)
    return replace(draft, holds=in_order(Hold(gpu=gpu, start=first, end=last) for gpu in gpus))


def _placement_request(
    tx: Transaction, user: str, draft: Booking, request: BookingRequest, gpu_snapshot: GpuSnapshot
) -> PlacementRequest:
    start = checked_start(request.start, tx.now)
    return PlacementRequest(
        requester=user,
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
    """Replace all the failed GPUs of a booking with equivalent ones that its holder may book.

    Return None and change nothing if that is impossible. GPUs that were on one node stay on one
    node: the same node if it has room, and otherwise they all move together.
    """
    nodes = holds_by_node(booking)
    ready = [status for status in gpu_snapshot.statuses if status.condition == "ready"]
    spare = [
        status for status in ready if all(status.gpu.id != hold.gpu.id for hold in booking.holds)
    ]

    def moved_to(holds: Sequence[Hold], among: Sequence[GpuStatus]) -> list[Hold] | None:
        gpus = _equivalent_gpus(tx, user, booking, holds, among, gpu_snapshot)
        return (
            [replace(hold, gpu=gpu) for hold, gpu in zip(holds, gpus, strict=True)]
            if gpus
            else None
        )

    for node_id, holds in list(nodes.items()):
        if not (lost := [hold for hold in holds if hold.gpu.id in failed]):
            continue
        if same_node := moved_to(
            lost, [status for status in spare if status.gpu.node_id == node_id]
        ):
            nodes[node_id] = [hold for hold in holds if hold not in lost] + same_node
        elif other_node := moved_to(
            holds, [status for status in spare if status.gpu.node_id not in nodes]
        ):
            nodes[node_id], nodes[other_node[0].gpu.node_id] = [], other_node
        else:
            return None
    moved = in_order(hold for holds in nodes.values() for hold in holds)
    return tx.bookings.save_with_other_gpus(replace(booking, holds=moved))


def _equivalent_gpus(
    tx: Transaction,
    user: str,
    booking: Booking,
    holds: Sequence[Hold],
    among: Sequence[GpuStatus],
    gpu_snapshot: GpuSnapshot,
) -> list[Gpu] | None:
    kinds = {_kind(hold.gpu) for hold in holds}
    offered = [status for status in among if kinds == {_kind(status.gpu)}]
    if not offered or not holds[0].gpu.model:
        return None
    placement = PlacementRequest(
        requester=user,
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
    """Return the model and the memory in GiB, since drivers and ECC reserve varying amounts."""
    return gpu.model, round((gpu.memory_total_mib or 0) / 1024)
