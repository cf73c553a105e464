"""Checks jobs, stores their snapshots, and puts them into the queue."""

import hashlib
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from hive.core import InputError, RefusedError, format_memory, format_time, plural
from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.errors import ForbiddenError
from hive.reserve.domain.jobs import CommandSpec, Job, JobRequest, JobSpec
from hive.reserve.domain.nodes import fold_gpus
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.requests import NoRoomError, check_duration
from hive.reserve.domain.scheduler.entries import Slot
from hive.reserve.domain.spans import moment, tick, ticks
from hive.reserve.domain.sweeps import substitute
from hive.reserve.domain.watcher import Permit
from hive.reserve.service.bookings.allocation import allocate, checked_start, require_live
from hive.reserve.service.bookings.planner import PlacementRequest, Planner
from hive.reserve.service.bookings.refusals import (
    check_length,
    refusal,
    require_enough,
    too_far_ahead,
)
from hive.reserve.service.jobs.bookings import book_slot, pool_for, where_of
from hive.reserve.service.nodes.catalog import GpuSnapshot, pool_of
from hive.reserve.service.permissions import any_booking
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction
from hive.reserve.store.jobs import CHUNK_BYTES, CHUNKS_PER_READ

MAX_QUEUED = 5000
"""The most unfinished jobs that one user can have."""
_MIN_PREEMPTIBLE_SLOT = timedelta(minutes=10)


@dataclass(frozen=True)
class Draft:
    """A job specification that can fit at some time, and the GPUs that it may get."""

    definition: JobSpec
    pool: Pool

    @property
    def node_ids(self) -> list[str]:
        """The ids of the nodes that have enough GPUs for the job."""
        return [node.id for node in self.pool.nodes if len(node.offered) >= self.definition.count]

    @property
    def answering_node_ids(self) -> list[str]:
        """The ids of its nodes that have a fresh reading, or all of them if none has."""
        statuses = self.pool.statuses.values()
        read = {status.gpu.node_id for status in statuses if status.condition != "unknown"}
        return [node_id for node_id in self.node_ids if node_id in read] or self.node_ids


def make_draft(tx: Transaction, user: str, wanted: JobRequest, gpu_snapshot: GpuSnapshot) -> Draft:
    """Resolve a request's selectors to nodes and GPUs, and refuse it if it can never run."""
    start = wanted.start and moment(checked_start(wanted.start, tx.now))
    definition = replace(wanted.to_spec(), start=start)
    # A folder that the current nodes have may be missing on a node that is added later.
    if wanted.on or wanted.exclude or wanted.work.cwd:
        pool = pool_of(gpu_snapshot, wanted.model, wanted.min_memory_mib)
        if wanted.inside is None:
            require_enough(definition, gpu_snapshot, pool)
        else:
            selected = [
                status
                for status in gpu_snapshot.statuses
                if status.gpu.id in gpu_snapshot.scope.selected
            ]
            pool = Pool(selected, everything=gpu_snapshot.statuses, expiries={})
        definition = replace(definition, where=where_of(pool))
    return check_spec(tx, user, definition, gpu_snapshot)


def rerun_spec(tx: Transaction, old: Job, duration: timedelta | None) -> JobSpec:
    """Return the specification for running a job again.

    The new job queues like any other, unless the booking that the old one ran in has not ended.
    """
    definition = old.definition
    if definition.env_erased:
        _require_snapshot(tx, old.user, definition.work)
        raise InputError(
            f"Job {old.id} cannot be run again, because the values of its --env were erased.",
            remedy="Submit it again. `[reserve.jobs] keep_snapshots` sets how long they are kept.",
        )
    if duration is not None:
        check_duration(duration)
    is_inside = definition.inside and remaining(any_booking(tx, definition.inside))
    if not (duration := duration or definition.duration) and not is_inside:
        raise InputError(
            f"Job {old.id} has no time limit of its own.", remedy="Give it one, such as --for 4h."
        )
    inside = definition.inside if is_inside else None
    return replace(definition, start=None, duration=duration, inside=inside)


def check_spec(tx: Transaction, user: str, definition: JobSpec, gpu_snapshot: GpuSnapshot) -> Draft:
    """Return the draft of a specification, and refuse a job that would wait forever."""
    if definition.inside is not None:
        return _draft_in_booking(
            definition, _own_booking(tx, user, definition.inside), gpu_snapshot
        )
    pool = pool_for(definition, gpu_snapshot)
    require_enough(definition, gpu_snapshot, pool)
    planner = _planner(tx, user, Draft(definition, pool))
    check_length(planner)
    if definition.preemptible:
        length = min(planner.placement.length, ticks(_MIN_PREEMPTIBLE_SLOT))
        planner = Planner(tx, replace(planner.placement, length=length))
    if planner.earliest(optimistic=True) is None:
        raise refusal(planner, gpu_snapshot, fits=None)
    return Draft(definition, pool)


def without_denied_nodes(draft: Draft, permits: Sequence[Permit]) -> Draft:
    """Remove the nodes where the watcher cannot act as the user, and refuse if too few remain."""
    if not (denied := {permit.node_id: permit for permit in permits if not permit.run}):
        return draft
    rest = [status for status in draft.pool.statuses.values() if status.gpu.node_id not in denied]
    pool = Pool(rest, everything=draft.pool.everything, expiries={})
    left = Draft(replace(draft.definition, where=where_of(pool)), pool)
    if len(left.node_ids) < draft.definition.nodes:
        first = next(iter(denied.values()))
        raise RefusedError(f"Your jobs cannot be started on {first.node}.", remedy=first.problem)
    return left


def enqueue(
    tx: Transaction,
    user: str,
    draft: Draft,
    values: Sequence[Mapping[str, str]],
    gpu_snapshot: GpuSnapshot,
) -> list[Job]:
    """Store one job for each set of values, and book their GPUs if they have a start time."""
    definition = draft.definition
    _require_snapshot(tx, user, definition.work)
    _require_room(tx, user, len(values))
    jobs = tx.jobs.add([new_job(tx, user, definition, job_values) for job_values in values])
    for job in jobs:
        tx.audit.add(user, "submit", f"job:{job.id}", job.title or "")
    if definition.start and definition.inside is None:
        return _book_start(tx, jobs, check_spec(tx, user, definition, gpu_snapshot), gpu_snapshot)
    return jobs


def new_job(tx: Transaction, user: str, definition: JobSpec, values: Mapping[str, str]) -> Job:
    """Return a queued job that has no id yet, with a folder name of its own."""
    title = substitute(definition.title or "", values)
    name = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-")[:40] or "job"
    return Job(
        id=0,
        user=user,
        submission=0,
        definition=definition,
        values=values,
        folder=f"hive-snapshots/{name}-{secrets.token_hex(5)}",
        submitted_at=tx.now,
        queued_at=tx.now,
    )


def _book_start(
    tx: Transaction, jobs: list[Job], draft: Draft, gpu_snapshot: GpuSnapshot
) -> list[Job]:
    """Book GPUs for jobs that have a start time.

    The first job must fit at that time. The jobs of a sweep that do not fit queue from then on.
    """
    planner = _planner(tx, jobs[0].user, draft)
    if not too_far_ahead(planner, planner.placement.start):
        _require_fit(planner, gpu_snapshot)
    for position, job in enumerate(jobs[: draft.definition.max_running]):
        planner = _planner(tx, job.user, draft)
        span = planner.placement.span
        if position and (planner.excess(span) or not planner.place(span)):
            break
        slot = Slot(tuple(allocate(planner, gpu_snapshot, earliest=False)[1]), *span)
        job = replace(book_slot(tx, job, slot, by=job.user), expected_start=moment(slot.start))
        jobs[position] = tx.jobs.save(job)
    return jobs


def _require_fit(planner: Planner, gpu_snapshot: GpuSnapshot) -> None:
    try:
        allocate(planner, gpu_snapshot, earliest=False)
    except NoRoomError as error:
        when = f"It would fit from {format_time(error.fits_at)}. " if error.fits_at else ""
        remedy = f"{when}Without --at, it starts as soon as there is room."
        raise NoRoomError(error.message, remedy=remedy, fits_at=error.fits_at) from None


def _planner(tx: Transaction, user: str, draft: Draft) -> Planner:
    definition = draft.definition
    placement = PlacementRequest(
        requester=user,
        holder=user,
        pool=draft.pool,
        shape=Shape(count=definition.count, nodes=definition.nodes),
        start=tick(max(definition.start or tx.now, tx.now)),
        length=ticks(definition.duration or timedelta()),
        made_at=tick(tx.now),
    )
    return Planner(tx, placement)


def _own_booking(tx: Transaction, user: str, booking_id: int) -> Booking:
    booking = any_booking(tx, booking_id)
    if booking.user != user:
        raise ForbiddenError(
            f"Booking {booking_id} is {booking.user}'s.", remedy="`hive reserve list` shows yours."
        )
    require_live(booking)
    if booking_id in tx.jobs.booking_ids():
        jobs = tx.jobs.in_state("queued", "running")
        owner = next((f"job {job.id}" for job in jobs if job.booking == booking_id), "a job")
        raise RefusedError(
            f"Booking {booking_id} belongs to {owner}, so other jobs cannot run in it."
        )
    return booking


def _draft_in_booking(definition: JobSpec, booking: Booking, gpu_snapshot: GpuSnapshot) -> Draft:
    pool = pool_for(definition, gpu_snapshot, booking)
    sizes = [len(node.offered) for node in pool.nodes]
    if not definition.count:
        definition = replace(definition, count=min(sizes, default=1), nodes=len(sizes) or 1)
    if len((draft := Draft(definition, pool)).node_ids) < definition.nodes:
        where = f" on each of {definition.nodes} nodes" if definition.nodes > 1 else " on one node"
        raise RefusedError(
            f"Booking {booking.id} does not have "
            f"{plural(definition.count, 'suitable GPU')}{where}.",
            remedy=f"It holds {fold_gpus(hold.gpu for hold in remaining(booking))}.",
        )
    if definition.start and definition.start >= booking.end:
        raise InputError(
            f"Booking {booking.id} ends before the job would start, at {format_time(booking.end)}."
        )
    return draft


def _require_snapshot(tx: Transaction, user: str, work: CommandSpec) -> None:
    if work.snapshot and not tx.snapshots.is_complete(user, work.snapshot):
        raise InputError(
            "The snapshot of the job's folder is no longer kept.",
            remedy="Submit the job again from that folder.",
        )


def _require_room(tx: Transaction, user: str, more: int) -> None:
    if tx.jobs.count_unfinished(user) + more > MAX_QUEUED:
        raise RefusedError(
            f"You would have more than the limit of {MAX_QUEUED:,} unfinished jobs.",
            remedy="Wait for some of your jobs to finish, or kill them.",
        )


MAX_SNAPSHOT_BYTES = 2 * 1024**3
_PIECES_PER_MIB = 1024**2 // CHUNK_BYTES


def store_snapshot(uow: UnitOfWork, user: str, packed: bytes, quota_mib: int | None) -> str:
    """Store a packed snapshot in several short transactions, and return its digest."""
    if not 0 < len(packed) <= MAX_SNAPSHOT_BYTES:
        raise InputError("A packed snapshot must have between one byte and 2 GiB.")
    digest = hashlib.sha256(user.encode() + b"\0" + hashlib.sha256(packed).digest()).hexdigest()
    numbers = range(-(-len(packed) // CHUNK_BYTES))
    with uow.write() as tx:
        tx.snapshots.begin(user, digest, len(numbers))
        if quota_mib is not None:
            _make_room(tx, user, digest, quota_mib)
    for first in numbers[::CHUNKS_PER_READ]:
        batch = numbers[first : first + CHUNKS_PER_READ]
        with uow.write() as tx:
            if not tx.snapshots.has(digest):
                raise RefusedError(
                    "This snapshot was deleted to make room for another of yours.",
                    remedy="Submit from one folder at a time.",
                )
            tx.snapshots.write(digest, {number: _piece(packed, number) for number in batch})
    return digest


def _make_room(tx: Transaction, user: str, newest: str, quota_mib: int) -> None:
    """Keep within the quota by deleting snapshots that only `rerun` needs, oldest first."""
    sizes, needed = tx.snapshots.sizes(user), {newest, *tx.snapshots.of_unfinished_jobs(user)}
    room = quota_mib * _PIECES_PER_MIB
    if sum(size for digest, size in sizes.items() if digest in needed) > room:
        raise RefusedError(
            "This snapshot and those of your unfinished jobs are over the limit of "
            f"{format_memory(quota_mib)}.",
            remedy="Wait for some jobs, or kill them. The server's `snapshot_quota` sets the size.",
        )
    excess = sum(sizes.values()) - room
    for digest, size in sizes.items():
        if excess > 0 and digest not in needed:
            tx.snapshots.forget(digest)
            excess -= size


def _piece(packed: bytes, number: int) -> bytes:
    return packed[number * CHUNK_BYTES : (number + 1) * CHUNK_BYTES]


def read_snapshot(tx: Transaction, digest: str, first: int) -> tuple[bytes, int]:
    """Return a batch of a snapshot's chunks from number `first`, and the next batch's number."""
    return tx.snapshots.read(digest, first), first + CHUNKS_PER_READ


def prune_rerun_data(tx: Transaction, keep: timedelta) -> None:
    """Delete a batch of the snapshots and variables that were kept only for `rerun`."""
    tx.idempotency_keys.forget_expired()  # Their fingerprints are hashes over the variables.
    tx.snapshots.forget_one(tx.now - keep)
    tx.jobs.erase_env(ended_before=tx.now - keep)
