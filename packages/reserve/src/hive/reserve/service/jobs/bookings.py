"""The bookings through which jobs hold their GPUs."""

from dataclasses import replace

from hive.reserve.domain.bookings import Booking, Hold, in_order, released, remaining
from hive.reserve.domain.jobs import Job, JobSpec, NodeConstraint
from hive.reserve.domain.nodes import GpuStatus
from hive.reserve.domain.placement import Pool, Scope, Shape, candidates, gpu_matches
from hive.reserve.domain.scheduler.entries import Slot
from hive.reserve.domain.spans import moment, tick
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service import descriptions
from hive.reserve.service.bookings.planner import PlacementRequest, Planner
from hive.reserve.service.nodes.catalog import GpuSnapshot, pool_of
from hive.reserve.store.database import Transaction


def pool_for(definition: JobSpec, gpu_snapshot: GpuSnapshot, inside: Booking | None = None) -> Pool:
    """Return the GPUs that a job may get, within the booking `inside` if there is one."""
    model, memory, where = definition.model, definition.min_memory_mib, definition.where
    if where is None and inside is None:
        return pool_of(gpu_snapshot, model, memory)
    statuses = gpu_snapshot.statuses
    if inside:
        held = {hold.gpu.id for hold in remaining(inside)}
        statuses = [status for status in statuses if status.gpu.id in held]
    if where:
        named = frozenset(where.devices)
        ids = named.union(status.gpu.id for status in statuses if status.gpu.node_id in where.nodes)
        statuses = candidates(statuses, Scope(selected=ids, named=ids if inside else named))
    offered = [
        status for status in statuses if gpu_matches(status.gpu, model=model, min_memory_mib=memory)
    ]
    return Pool(
        offered, everything=gpu_snapshot.statuses, expiries=gpu_snapshot.probe_result.expiries
    )


def where_of(pool: Pool) -> NodeConstraint:
    """Return the constraint that keeps a job on the GPUs of this pool."""
    whole = [node for node in pool.nodes if node.offered == node.whole]
    # MIG slices are given out only by name.
    named = {status.gpu.id for status in pool.statuses.values() if status.gpu.parent}
    named |= pool.statuses.keys() - {gpu for node in whole for gpu in node.offered}
    return NodeConstraint(nodes=tuple(node.id for node in whole), devices=tuple(sorted(named)))


def may_hold(tx: Transaction, job: Job, slot: Slot) -> bool:
    """Return whether the job can book this slot, under the same rules as any booking.

    The scheduler planned in an earlier transaction, so its plan may be out of date.
    """
    placement = PlacementRequest(
        requester=job.user,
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


def book_slot(tx: Transaction, job: Job, slot: Slot, *, by: str = WATCHER) -> Job:
    """Create or move the job's booking, and return the job, which the caller must save."""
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
    """Release what is left of the job's booking, and return the job, which the caller must save."""
    if booking := live_booking(tx, job):
        tx.audit.add(by, "release", f"booking:{booking.id}", descriptions.booking(booking))
        tx.bookings.save(released(booking, tx.now))
    return job if job.finished else replace(job, booking=None)


def live_booking(tx: Transaction, job: Job) -> Booking | None:
    """Return the job's booking, unless it has none or nothing is left of it."""
    booking = tx.bookings.get(job.booking) if job.booking else None
    return booking if booking and remaining(booking) else None


def booked_slot(tx: Transaction, job: Job) -> Slot | None:
    """Return the job's booked slot, or None if it has none or its user has released a part."""
    booking = live_booking(tx, job)
    holds = remaining(booking) if booking else []
    if len(holds) != job.definition.count * job.definition.nodes:
        return None
    return Slot(tuple(hold.gpu for hold in holds), tick(holds[0].start), tick(holds[0].end))
