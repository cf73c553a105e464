"""The bookings by which jobs hold their GPUs."""

from dataclasses import replace

from hive.reserve.domain.bookings import Booking, Hold, in_order, released, remaining
from hive.reserve.domain.jobs import Job, JobSpec, NodeConstraint
from hive.reserve.domain.nodes import GpuStatus
from hive.reserve.domain.placement import Pool, Scope, Shape, candidates, suits
from hive.reserve.domain.scheduler.entries import Slot
from hive.reserve.domain.spans import moment, tick
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service import descriptions
from hive.reserve.service.bookings.planner import PlacementRequest, Planner
from hive.reserve.service.nodes.catalog import GpuSnapshot, pool_of
from hive.reserve.store.database import Transaction


def pool_for(definition: JobSpec, gpu_snapshot: GpuSnapshot, inside: Booking | None = None) -> Pool:
    """The GPUs that it may get."""
    model, memory, where = definition.model, definition.min_memory_mib, definition.where
    if where is None and inside is None:
        return pool_of(gpu_snapshot, model, memory)
    found = gpu_snapshot.statuses
    if inside:
        held = {hold.gpu.id for hold in remaining(inside)}
        found = [one for one in found if one.gpu.id in held]
    if where:
        named = frozenset(where.devices)
        ids = named.union(one.gpu.id for one in found if one.gpu.node_id in where.nodes)
        found = candidates(found, Scope(selected=ids, named=ids if inside else named))
    offered = [one for one in found if suits(one.gpu, model=model, min_memory_mib=memory)]
    return Pool(
        offered, everything=gpu_snapshot.statuses, expiries=gpu_snapshot.probe_result.expiries
    )


def where_of(pool: Pool) -> NodeConstraint:
    whole = [node for node in pool.nodes if node.offered == node.whole]
    # Slices are had only by name.
    named = {one.gpu.id for one in pool.statuses.values() if one.gpu.parent}
    named |= pool.statuses.keys() - {gpu for node in whole for gpu in node.offered}
    return NodeConstraint(nodes=tuple(node.id for node in whole), devices=tuple(sorted(named)))


def may_hold(tx: Transaction, job: Job, slot: Slot) -> bool:
    """Judged as a booking is. The queue planned on a copy, which may be out of date by now."""
    placement = PlacementRequest(
        asker=job.user,
        holder=job.user,
        pool=Pool([GpuStatus(gpu=gpu) for gpu in slot.gpus], expiries={}),
        shape=Shape(count=None),
        start=slot.start,
        length=slot.end - slot.start,
        made_at=tick(job.submitted_at),
        replaces=job.booking or 0,
    )
    planner = Planner(tx, placement)
    return bool(planner.place(slot.span)) and not planner.excess(slot.span)


def hold(tx: Transaction, job: Job, slot: Slot, *, by: str = WATCHER) -> Job:
    """Make or move its booking. The job is still to be saved."""
    start, end = moment(slot.start), moment(slot.end)
    holds = in_order(Hold(gpu=gpu, start=start, end=end) for gpu in slot.gpus)
    if old := live_booking(tx, job):
        booking = tx.bookings.save_with_other_gpus(replace(old, holds=holds))
    else:
        booking = tx.bookings.add(
            Booking(
                id=0,
                user=job.user,
                title=f"job:{job.id}",
                description=job.title,
                holds=holds,
                as_of=tx.now,
                created_at=job.submitted_at,
            )
        )
    tx.audit.add(
        by, "move" if old else "book", f"booking:{booking.id}", descriptions.booking(booking)
    )
    return replace(job, booking=booking.id)


def release_job_booking(tx: Transaction, job: Job, *, by: str = WATCHER) -> Job:
    """Give back what is left of its booking. The job is still to be saved."""
    if booking := live_booking(tx, job):
        tx.audit.add(by, "release", f"booking:{booking.id}", descriptions.booking(booking))
        tx.bookings.save(released(booking, tx.now))
    return job if job.finished else replace(job, booking=None)


def live_booking(tx: Transaction, job: Job) -> Booking | None:
    booking = tx.bookings.get(job.booking) if job.booking else None
    return booking if booking and remaining(booking) else None


def booked_slot(tx: Transaction, job: Job) -> Slot | None:
    """None also if its user has given back a part."""
    booking = live_booking(tx, job)
    holds = remaining(booking) if booking else []
    if len(holds) != job.definition.count * job.definition.nodes:
        return None
    return Slot(tuple(one.gpu for one in holds), tick(holds[0].start), tick(holds[0].end))
