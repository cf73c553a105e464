"""Changing a booking, and giving it back."""

from collections.abc import Callable, Mapping, Sequence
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
    settled,
    with_end,
    without,
)
from hive.reserve.domain.jobs import stranded
from hive.reserve.domain.nodes import Gpu, GpuStatus, fold_gpus, matching
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.requests import BookingChange, EditOptions
from hive.reserve.domain.spans import NEVER, Span, moment, tick, ticks
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service import booked_jobs, descriptions, notices, versions
from hive.reserve.service.booking import (
    length_until,
    not_past,
    require_live,
    require_upcoming,
    reworded,
    settle,
)
from hive.reserve.service.jobs import ending
from hive.reserve.service.obstacles import check_length, obstacles, over_quota, sentence
from hive.reserve.service.permissions import own_booking
from hive.reserve.service.planning import PlacementRequest, Planner
from hive.reserve.service.stock import GpuSnapshot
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
    stock: GpuSnapshot | None,
) -> Booking:
    """`stock` is a look at its nodes, which only a move needs."""
    old = own_booking(tx, user, booking_id, version=options.version)
    new = reworded(old, wanted.title, wanted.description)
    if wanted.start or wanted.end or wanted.duration or wanted.extend_by:
        wish = _wish(tx, user, old, wanted, stock, expiries)
        _check(Planner(tx, wish), old)
        start, end = map(moment, wish.span)
        new = with_end(new, end) if start == old.start else moved(new, start, end)
    if new == old:
        return old
    return _save(tx, user, old, new, _verb(old, new), descriptions.booking(new), options)


def cancel(tx: Transaction, user: str, booking_id: int, options: EditOptions) -> Booking:
    """Cancel a booking. One that is cancelled already is returned, whatever its version."""
    booking = own_booking(tx, user, booking_id)
    if booking.state == "cancelled":
        return booking
    versions.require(f"booking:{booking.id}", booking.version, options.version)
    require_live(booking)
    return _save(
        tx, user, booking, cancelled(booking), "cancel", descriptions.booking(booking), options
    )


def release(
    tx: Transaction,
    user: str,
    booking_id: int,
    pick: Callable[[Booking], Sequence[Gpu]],
    options: EditOptions,
) -> Booking:
    booking = own_booking(tx, user, booking_id, version=options.version)
    return _give_back(tx, user, booking, pick(booking), options)


def release_after_run(tx: Transaction, actor: str, booking: Booking, run_id: str) -> None:
    """Give back what is left of a booking that was made for a run, which has ended.

    Its holder has asked for that, and so gets no notice.
    """
    if gpus := every_gpu(booking):
        detail = f"{fold_gpus(gpus)}; run:{run_id} has ended"
        tx.audit.add(actor, "release", f"booking:{booking.id}", detail)
        tx.bookings.save(released(booking, tx.now))


def every_gpu(booking: Booking) -> list[Gpu]:
    return [hold.gpu for hold in remaining(booking)]


def last_gpus(count: int, booking: Booking) -> list[Gpu]:
    require_live(booking)
    if count > len(held := every_gpu(booking)):
        raise InputError(f"Booking {booking.id} has only {fold_gpus(held)}.")
    return held[-count:]


def selected_gpus(targets: Sequence[Target], booking: Booking) -> list[Gpu]:
    require_live(booking)
    held = every_gpu(booking)
    for target in targets:
        for name in target.devices or ():
            if not matching(held, [replace(target, devices=(name,))]):
                raise _not_held(booking, f"{target.node.name}/{name}")
    if not (ids := matching(held, targets)):
        raise _not_held(booking, f"a GPU of {fold_names(t.node.name for t in targets)}")
    return [gpu for gpu in held if gpu.id in ids]


def end_lapsed(tx: Transaction) -> None:
    for booking in tx.bookings.lapsed():
        ended, lease_end = tx.bookings.save(settled(booking)), booking.lease_end or tx.now
        if any(hold.outlasts(lease_end) for hold in booking.holds):
            tx.audit.add(booking.user, "lapse", f"booking:{booking.id}", "its command was gone")
            before = replace(booking, as_of=lease_end)
            notices.tell_holder(tx, WATCHER, before, ended, why="its lease was not renewed")


def change_nodes(
    tx: Transaction, user: str, added: Mapping[str, str], removed: frozenset[str], *, for_all: bool
) -> None:
    """Unless it is `for_all`, a node leaves only the user's inventory, and others keep it."""
    own = tx.bookings.find((tick(tx.now), NEVER), user=None if for_all else user) if removed else []
    for booking in own:
        gone = [gpu for gpu in every_gpu(booking) if gpu.node_id in removed]
        _give_back(tx, user, booking, gone, EditOptions(reason="its node was removed"))
    catalog = tx.registry.catalog()
    known, queued = catalog.nodes, tx.jobs.in_state("queued") if removed else []
    for job, lost in stranded(queued, catalog.present, removed):
        if for_all or job.user == user:
            ending.strand(tx, user, job, fold_names(known[node_id] for node_id in lost))
    for node_id in sorted(removed & known.keys()) if for_all else ():
        tx.registry.retire_nodes([node_id])
        tx.audit.add(user, "remove", f"node:{known[node_id]}")
    tx.registry.register_nodes(added)
    for name in added.values():
        tx.audit.add(user, "add", f"node:{name}")


def _give_back(
    tx: Transaction, user: str, booking: Booking, gpus: Sequence[Gpu], options: EditOptions
) -> Booking:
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
        booked_jobs.refuse_if_cut_short(tx, old, new)
    tx.audit.add(
        user, action, f"booking:{old.id}", descriptions.with_reason(detail, options.reason)
    )
    saved = tx.bookings.save(new)
    notices.tell_holder(tx, user, old, saved, why=options.reason)
    return saved


def _not_held(booking: Booking, what: str) -> InputError:
    return InputError(
        f"Booking {booking.id} does not hold {what}.",
        remedy=f"It holds {fold_gpus(every_gpu(booking))}.",
    )


def _pool(gpus: Sequence[Gpu], stock: GpuSnapshot | None, expiries: Mapping[str, datetime]) -> Pool:
    """What is on its GPUs is no reason to refuse a booking more time on them."""
    if stock is None:
        return Pool([GpuStatus(gpu=gpu) for gpu in gpus], expiries=expiries)
    seen = {one.gpu.id: one for one in stock.sightings}
    own = [seen.get(gpu.id) or GpuStatus(gpu=gpu, condition="unknown") for gpu in gpus]
    return Pool(own, expiries=expiries)


def _wish(
    tx: Transaction,
    user: str,
    old: Booking,
    wanted: BookingChange,
    stock: GpuSnapshot | None,
    expiries: Mapping[str, datetime],
) -> PlacementRequest:
    """A new start is for all of its GPUs, and a new end not for those that end early."""
    require_live(old)
    if wanted.start:
        require_upcoming(old)
    start = not_past(wanted.start, tx.now) if wanted.start else tick(old.start)
    moves = start != tick(old.start)
    early = [] if moves else ending_early(old)
    gpus = [hold.gpu for hold in remaining(old) if hold not in early]
    duration = (wanted.duration or old.end - old.start) + (wanted.extend_by or timedelta())
    return PlacementRequest(
        asker=user,
        holder=old.user,
        pool=_pool(gpus, stock if moves else None, expiries),
        shape=Shape(count=None),
        start=start,
        length=length_until(wanted.end or moment(start + ticks(duration)), start, tx.now),
        made_at=tick(old.created_at),
        replaces=old.id,
        kept=tuple((tick(hold.start), tick(hold.end), tick(old.created_at)) for hold in early),
    )


def _check(planner: Planner, old: Booking) -> None:
    """Shortening is always allowed, and an extension is judged by the time that it adds."""
    wish = planner.wish
    if wish.start != tick(old.start):
        settle(planner, None, earliest=False)
    elif (added := (tick(old.end), wish.span[1]))[0] < added[1]:
        check_length(planner)
        if not planner.place(added):
            raise _no_extension(planner, old, added)
        if excess := planner.excess(wish.span):
            raise RefusedError(over_quota(excess, wish.holder))


def _no_extension(planner: Planner, old: Booking, added: Span) -> RefusedError:
    own = planner.wish.pool.sightings
    held = [
        tick(holder.start) for gpu_id, holder in planner.holders(added).items() if gpu_id in own
    ]
    closed = [c.spans[0][0] for c in planner.closures(added) if not c.gpus.isdisjoint(own)]
    most = min(held + closed)
    return RefusedError(
        sentence(
            f"Booking {old.id} cannot last until {format_time(moment(added[1]))}",
            obstacles(planner, added, list(own.values())),
        ),
        remedy=f"It can last until {format_time(moment(most))}."
        if most > added[0]
        else "Book other GPUs for the time after it.",
    )


def _verb(old: Booking, new: Booking) -> str:
    if new.start != old.start:
        return "move"
    if new.end != old.end:
        return "extend" if new.end > old.end else "shorten"
    return "retitle"
