"""Changes, cancels and releases bookings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from hive.core import InputError, RefusedError, Target, fold_names, format_time
from hive.reserve.domain.bookings import (
    Booking,
    cancelled,
    ending_early,
    moved,
    released,
    remaining,
    with_end,
    with_lapse_applied,
    without,
)
from hive.reserve.domain.nodes import Gpu, GpuStatus, fold_gpus, matching
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.requests import BookingChange, EditOptions
from hive.reserve.domain.spans import Span, moment, tick, ticks
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service import descriptions, permissions
from hive.reserve.service.bookings import impact
from hive.reserve.service.bookings.allocation import (
    allocate,
    checked_start,
    length_until,
    require_live,
    require_upcoming,
    with_texts,
)
from hive.reserve.service.bookings.planner import PlacementRequest, Planner
from hive.reserve.service.bookings.refusals import check_length, obstacles, over_quota, sentence
from hive.reserve.service.nodes.catalog import GpuSnapshot
from hive.reserve.service.permissions import own_booking
from hive.reserve.store.database import Transaction

_NO_OPTIONS = EditOptions()


def change(
    tx: Transaction,
    user: str,
    booking_id: int,
    wanted: BookingChange,
    options: EditOptions = _NO_OPTIONS,
    *,
    expiries: Mapping[str, datetime],
    gpu_snapshot: GpuSnapshot | None,
) -> Booking:
    """Change a booking's times or texts. Only a new start needs `gpu_snapshot`."""
    old = own_booking(tx, user, booking_id, version=options.version)
    new = with_texts(old, wanted.title, wanted.description)
    if wanted.start or wanted.end or wanted.duration or wanted.extend_by:
        placement = _placement_request(tx, user, old, wanted, gpu_snapshot, expiries)
        _require_fit(Planner(tx, placement), old)
        start, end = map(moment, placement.span)
        new = with_end(new, end) if start == old.start else moved(new, start, end)
    if new == old:
        return old
    return _save(tx, user, old, new, _audit_action(old, new), descriptions.booking(new), options)


def cancel(tx: Transaction, user: str, booking_id: int, options: EditOptions) -> Booking:
    """Cancel a booking. One that is cancelled already is returned, whatever its version."""
    booking = own_booking(tx, user, booking_id)
    if booking.state == "cancelled":
        return booking
    permissions.require_version(f"booking:{booking.id}", booking.version, options.version)
    require_live(booking)
    return _save(
        tx, user, booking, cancelled(booking), "cancel", descriptions.booking(booking), options
    )


def release_after_run(tx: Transaction, actor: str, booking: Booking, run_id: str) -> None:
    """Release what is left of a booking that was made for a run that has ended.

    The holder asked for this, and so gets no notice.
    """
    if gpus := remaining_gpus(booking):
        detail = f"{fold_gpus(gpus)}; run:{run_id} has ended"
        tx.audit.add(actor, "release", f"booking:{booking.id}", detail)
        tx.bookings.save(released(booking, tx.now))


def remaining_gpus(booking: Booking) -> list[Gpu]:
    """Return the GPUs that the booking holds now or will hold later."""
    return [hold.gpu for hold in remaining(booking)]


def last_gpus(count: int, booking: Booking) -> list[Gpu]:
    """Return the booking's last `count` GPUs, and refuse if it holds fewer."""
    require_live(booking)
    if count > len(held := remaining_gpus(booking)):
        raise InputError(f"Booking {booking.id} has only {fold_gpus(held)}.")
    return held[-count:]


def selected_gpus(targets: Sequence[Target], booking: Booking) -> list[Gpu]:
    """Return the booking's GPUs that the targets select, and refuse any that it does not hold."""
    require_live(booking)
    held = remaining_gpus(booking)
    for target in targets:
        for name in target.devices or ():
            if not matching(held, [replace(target, devices=(name,))]):
                raise _not_held(booking, f"{target.node.name}/{name}")
    if not (ids := matching(held, targets)):
        raise _not_held(booking, f"a GPU of {fold_names(target.node.name for target in targets)}")
    return [gpu for gpu in held if gpu.id in ids]


def end_lapsed(tx: Transaction) -> None:
    """End the bookings whose lease was not renewed, and notify their holders."""
    for booking in tx.bookings.lapsed():
        ended = tx.bookings.save(with_lapse_applied(booking))
        lease_end = booking.lease_end or tx.now
        if any(hold.outlasts(lease_end) for hold in booking.holds):
            tx.audit.add(booking.user, "lapse", f"booking:{booking.id}", "its command was gone")
            before = replace(booking, as_of=lease_end)
            impact.notify_holder(tx, WATCHER, before, ended, why="its lease was not renewed")


def release_gpus(
    tx: Transaction, user: str, booking: Booking, gpus: Sequence[Gpu], options: EditOptions
) -> Booking:
    """Take these GPUs out of a booking, which ends if it has none left."""
    if not gpus:
        return booking
    left = without(booking, {gpu.id for gpu in gpus})
    new = left if remaining(left) else released(left, tx.now)
    return _save(tx, user, booking, new, "release", fold_gpus(gpus), options)


def _save(
    tx: Transaction,
    user: str,
    old: Booking,
    new: Booking,
    action: str,
    detail: str,
    options: EditOptions,
) -> Booking:
    """Store a change, enter it in the audit log, and tell the holder if it is not their own."""
    if options.spare_jobs:
        impact.refuse_ambiguous_id(tx, old, new)
    tx.audit.add(
        user, action, f"booking:{old.id}", descriptions.with_reason(detail, options.reason)
    )
    saved = tx.bookings.save(new)
    impact.notify_holder(tx, user, old, saved, why=options.reason)
    return saved


def _not_held(booking: Booking, what: str) -> InputError:
    return InputError(
        f"Booking {booking.id} does not hold {what}.",
        remedy=f"It holds {fold_gpus(remaining_gpus(booking))}.",
    )


def _pool(
    gpus: Sequence[Gpu], gpu_snapshot: GpuSnapshot | None, expiries: Mapping[str, datetime]
) -> Pool:
    """Return a pool of the booking's GPUs. Processes on them never prevent an extension."""
    if gpu_snapshot is None:
        return Pool([GpuStatus(gpu=gpu) for gpu in gpus], expiries=expiries)
    by_id = {status.gpu.id: status for status in gpu_snapshot.statuses}
    statuses = [by_id.get(gpu.id) or GpuStatus(gpu=gpu, condition="unknown") for gpu in gpus]
    return Pool(statuses, expiries=expiries)


def _placement_request(
    tx: Transaction,
    user: str,
    old: Booking,
    wanted: BookingChange,
    gpu_snapshot: GpuSnapshot | None,
    expiries: Mapping[str, datetime],
) -> PlacementRequest:
    """Describe the changed booking to the planner.

    A new start applies to all of its GPUs. A new end does not apply to those that end early.
    """
    require_live(old)
    if wanted.start:
        require_upcoming(old)
    start = checked_start(wanted.start, tx.now) if wanted.start else tick(old.start)
    moves = start != tick(old.start)
    early = [] if moves else ending_early(old)
    gpus = [hold.gpu for hold in remaining(old) if hold not in early]
    duration = (wanted.duration or old.end - old.start) + (wanted.extend_by or timedelta())
    return PlacementRequest(
        requester=user,
        holder=old.user,
        pool=_pool(gpus, gpu_snapshot if moves else None, expiries),
        shape=Shape(count=None),
        start=start,
        length=length_until(wanted.end or moment(start + ticks(duration)), start, tx.now),
        made_at=tick(old.created_at),
        replaces=old.id,
        kept=tuple((tick(hold.start), tick(hold.end), tick(old.created_at)) for hold in early),
    )


def _require_fit(planner: Planner, old: Booking) -> None:
    """Refuse a change that does not fit.

    Shortening is always allowed, and an extension is judged by the time that it adds.
    """
    placement = planner.placement
    if placement.start != tick(old.start):
        allocate(planner, None, earliest=False)
    elif (added := (tick(old.end), placement.span[1]))[0] < added[1]:
        check_length(planner)
        if not planner.place(added):
            raise _extension_refusal(planner, old, added)
        if excess := planner.excess(placement.span):
            raise RefusedError(over_quota(excess, placement.holder))


def _extension_refusal(planner: Planner, old: Booking, added: Span) -> RefusedError:
    statuses = planner.placement.pool.statuses
    booked_from = [
        tick(holder.start)
        for gpu_id, holder in planner.holders(added).items()
        if gpu_id in statuses
    ]
    blocked_from = [
        blackout.spans[0][0]
        for blackout in planner.blackouts(added)
        if not blackout.gpus.isdisjoint(statuses)
    ]
    latest_end = min(booked_from + blocked_from)
    return RefusedError(
        sentence(
            f"Booking {old.id} cannot last until {format_time(moment(added[1]))}",
            obstacles(planner, added, list(statuses.values())),
        ),
        remedy=f"It can last until {format_time(moment(latest_end))}."
        if latest_end > added[0]
        else "Book other GPUs for the time after it.",
    )


def _audit_action(old: Booking, new: Booking) -> str:
    if new.start != old.start:
        return "move"
    if new.end != old.end:
        return "extend" if new.end > old.end else "shorten"
    return "retitle"
