"""Making a booking."""

from dataclasses import replace
from datetime import datetime, timedelta

from hive.core import InputError, RefusedError, format_time
from hive.reserve.domain.bookings import LEASE, Booking, Hold, holds_the_same, in_order
from hive.reserve.domain.errors import ConflictError, ForbiddenError
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.placement import Shape
from hive.reserve.domain.requests import BookingRequest, EditOptions, check_duration
from hive.reserve.domain.spans import moment, tick, ticks
from hive.reserve.service import booked_jobs, descriptions, notices
from hive.reserve.service.obstacles import check_length, too_far_ahead
from hive.reserve.service.permissions import is_admin, own_booking
from hive.reserve.service.planning import PlacementRequest, Planner
from hive.reserve.service.refusal import refusal, require_enough
from hive.reserve.service.stock import GpuSnapshot, pool_of, require_every_target
from hive.reserve.store.database import Transaction

LATENESS = timedelta(minutes=2)
"""A start this long ago means now: it was typed to the minute, and the nodes took time to read."""


def book(tx: Transaction, user: str, request: BookingRequest, stock: GpuSnapshot) -> Booking:
    booking = tx.bookings.add(offer(tx, user, request, stock))
    tx.audit.add(user, "book", f"booking:{booking.id}", descriptions.booking(booking))
    return booking


def offer(tx: Transaction, user: str, request: BookingRequest, stock: GpuSnapshot) -> Booking:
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
    return _placed(tx, user, draft, request, stock)


def rebook(
    tx: Transaction,
    user: str,
    booking_id: int,
    request: BookingRequest,
    stock: GpuSnapshot,
    options: EditOptions,
    *,
    placed: Booking | None,
) -> Booking:
    old = own_booking(tx, user, booking_id, version=options.version)
    require_upcoming(old)
    if placed and not holds_the_same(old, placed):
        raise ConflictError(f"Booking {old.id} was changed meanwhile.")
    draft = reworded(old, request.title, request.description)
    new = _placed(tx, user, draft, request, stock)
    if options.spare_jobs:
        booked_jobs.refuse_if_cut_short(tx, old, new)
    booking = tx.bookings.save_with_other_gpus(new)
    detail = descriptions.with_reason(descriptions.booking(booking), options.reason)
    tx.audit.add(user, "move", f"booking:{booking.id}", detail)
    notices.tell_holder(tx, user, old, booking, why=options.reason)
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


def settle(planner: Planner, stock: GpuSnapshot | None, *, earliest: bool) -> tuple[int, list[Gpu]]:
    """The start and the GPUs that the wish gets, within every rule."""
    wish = planner.wish
    check_length(planner)
    if limit := too_far_ahead(planner, wish.start):
        raise RefusedError(f"The {limit}.", remedy="Book it nearer the time.")
    if not planner.excess(wish.span) and (gpus := planner.place(wish.span)):
        return wish.start, gpus
    fits = planner.earliest()
    may_take = earliest and fits is not None and not too_far_ahead(planner, fits)
    if fits and may_take and (gpus := planner.place((fits, fits + wish.length))):
        return fits, gpus
    raise refusal(planner, stock, fits=fits)


def _placed(
    tx: Transaction, user: str, draft: Booking, request: BookingRequest, stock: GpuSnapshot
) -> Booking:
    wish = _wish(tx, user, draft, request, stock)
    if request.count is None:
        require_every_target(stock)
    require_enough(request, stock, wish.pool)
    start, gpus = settle(Planner(tx, wish), stock, earliest=request.earliest)
    first, last = moment(start), moment(start + wish.length)
    return replace(draft, holds=in_order(Hold(gpu=gpu, start=first, end=last) for gpu in gpus))


def _wish(
    tx: Transaction, user: str, draft: Booking, request: BookingRequest, stock: GpuSnapshot
) -> PlacementRequest:
    start = not_past(request.start, tx.now)
    return PlacementRequest(
        asker=user,
        holder=draft.user,
        pool=pool_of(stock, request.model, request.min_memory_mib),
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
