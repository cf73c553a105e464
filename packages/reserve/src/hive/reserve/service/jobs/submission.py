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
from hive.reserve.service.bookings.allocation import not_past, require_live, settle
from hive.reserve.service.bookings.planner import PlacementRequest, Planner
from hive.reserve.service.bookings.refusals import (
    check_length,
    refusal,
    require_enough,
    too_far_ahead,
)
from hive.reserve.service.jobs.bookings import hold, pool_for, where_of
from hive.reserve.service.nodes.catalog import GpuSnapshot, pool_of
from hive.reserve.service.permissions import any_booking
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction
from hive.reserve.store.jobs import PIECE_BYTES, PIECES_AT_ONCE

MAX_QUEUED = 5000
"""Of one user."""
_USEFUL_GAP = timedelta(minutes=10)


@dataclass(frozen=True)
class Draft:
    """A definition that would fit some day, and the GPUs that it may get."""

    definition: JobSpec
    pool: Pool

    @property
    def node_ids(self) -> list[str]:
        return [node.id for node in self.pool.nodes if len(node.offered) >= self.definition.count]

    @property
    def answering_node_ids(self) -> list[str]:
        """The ids of its nodes that have a fresh reading, or all of them if none has."""
        statuses = self.pool.statuses.values()
        read = {one.gpu.node_id for one in statuses if one.condition != "unknown"}
        return [node_id for node_id in self.node_ids if node_id in read] or self.node_ids


def draft(tx: Transaction, user: str, wanted: JobRequest, gpu_snapshot: GpuSnapshot) -> Draft:
    start = wanted.start and moment(not_past(wanted.start, tx.now))
    definition = replace(wanted.to_spec(), start=start)
    # A folder that today's nodes have may be missing on a node that comes later.
    if wanted.on or wanted.exclude or wanted.work.cwd:
        pool = pool_of(gpu_snapshot, wanted.model, wanted.min_memory_mib)
        if wanted.inside is None:
            require_enough(definition, gpu_snapshot, pool)
        else:
            selected = [
                one for one in gpu_snapshot.statuses if one.gpu.id in gpu_snapshot.scope.selected
            ]
            pool = Pool(selected, everything=gpu_snapshot.statuses, expiries={})
        definition = replace(definition, where=where_of(pool))
    return checked(tx, user, definition, gpu_snapshot)


def again(tx: Transaction, old: Job, duration: timedelta | None) -> JobSpec:
    """It queues as any job does, unless the booking that it was in is still there."""
    definition = old.definition
    if definition.env_erased:
        _require_snapshot(tx, old.user, definition.work)
        raise InputError(
            f"Job {old.id} cannot be run again, because the values of its --env were erased.",
            remedy="Submit it anew. `[reserve.jobs] keep_snapshots` sets how long they are kept.",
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


def checked(tx: Transaction, user: str, definition: JobSpec, gpu_snapshot: GpuSnapshot) -> Draft:
    """Refuses a job that would wait for ever."""
    if definition.inside is not None:
        return _inside(definition, _own_booking(tx, user, definition.inside), gpu_snapshot)
    pool = pool_for(definition, gpu_snapshot)
    require_enough(definition, gpu_snapshot, pool)
    planner = _planner(tx, user, Draft(definition, pool))
    check_length(planner)
    if definition.preemptible:
        length = min(planner.placement.length, ticks(_USEFUL_GAP))
        planner = Planner(tx, replace(planner.placement, length=length))
    if planner.earliest(hopeful=True) is None:
        raise refusal(planner, gpu_snapshot, fits=None)
    return Draft(definition, pool)


def permitted(found: Draft, permits: Sequence[Permit]) -> Draft:
    """Without the nodes on which the watcher cannot act as the user."""
    if not (denied := {permit.node_id: permit for permit in permits if not permit.run}):
        return found
    rest = [one for one in found.pool.statuses.values() if one.gpu.node_id not in denied]
    pool = Pool(rest, everything=found.pool.everything, expiries={})
    left = Draft(replace(found.definition, where=where_of(pool)), pool)
    if len(left.node_ids) < found.definition.nodes:
        first = next(iter(denied.values()))
        raise RefusedError(f"Your jobs cannot be started on {first.node}.", remedy=first.problem)
    return left


def enqueue(
    tx: Transaction,
    user: str,
    found: Draft,
    values: Sequence[Mapping[str, str]],
    gpu_snapshot: GpuSnapshot,
) -> list[Job]:
    definition = found.definition
    _require_snapshot(tx, user, definition.work)
    _require_room(tx, user, len(values))
    jobs = tx.jobs.add([new_job(tx, user, definition, own) for own in values])
    for job in jobs:
        tx.audit.add(user, "submit", f"job:{job.id}", job.title or "")
    if definition.start and definition.inside is None:
        return _booked(tx, jobs, checked(tx, user, definition, gpu_snapshot), gpu_snapshot)
    return jobs


def new_job(tx: Transaction, user: str, definition: JobSpec, values: Mapping[str, str]) -> Job:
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


def _booked(tx: Transaction, jobs: list[Job], found: Draft, gpu_snapshot: GpuSnapshot) -> list[Job]:
    """The first must fit at its time. Those of a sweep that do not, queue from then on."""
    planner = _planner(tx, jobs[0].user, found)
    if not too_far_ahead(planner, planner.placement.start):
        _require_fit(planner, gpu_snapshot)
    for place, job in enumerate(jobs[: found.definition.max_running]):
        planner = _planner(tx, job.user, found)
        span = planner.placement.span
        if place and (planner.excess(span) or not planner.place(span)):
            break
        slot = Slot(tuple(settle(planner, gpu_snapshot, earliest=False)[1]), *span)
        job = replace(hold(tx, job, slot, by=job.user), expected_start=moment(slot.start))
        jobs[place] = tx.jobs.save(job)
    return jobs


def _require_fit(planner: Planner, gpu_snapshot: GpuSnapshot) -> None:
    try:
        settle(planner, gpu_snapshot, earliest=False)
    except NoRoomError as error:
        when = f"It would fit from {format_time(error.fits_at)}. " if error.fits_at else ""
        remedy = f"{when}Without --at, it starts as soon as there is room."
        raise NoRoomError(error.message, remedy=remedy, fits_at=error.fits_at) from None


def _planner(tx: Transaction, user: str, found: Draft) -> Planner:
    definition = found.definition
    placement = PlacementRequest(
        asker=user,
        holder=user,
        pool=found.pool,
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
        raise RefusedError(f"Booking {booking_id} is the one of {booking.title}.")
    return booking


def _inside(definition: JobSpec, booking: Booking, gpu_snapshot: GpuSnapshot) -> Draft:
    pool = pool_for(definition, gpu_snapshot, booking)
    sizes = [len(node.offered) for node in pool.nodes]
    if not definition.count:
        definition = replace(definition, count=min(sizes, default=1), nodes=len(sizes) or 1)
    if len((found := Draft(definition, pool)).node_ids) < definition.nodes:
        each = f" on each of {definition.nodes} nodes" if definition.nodes > 1 else " on one node"
        raise RefusedError(
            f"Booking {booking.id} does not have {plural(definition.count, 'such GPU')}{each}.",
            remedy=f"It holds {fold_gpus(one.gpu for one in remaining(booking))}.",
        )
    if definition.start and definition.start >= booking.end:
        raise InputError(f"Booking {booking.id} ends before that, at {format_time(booking.end)}.")
    return found


def _require_snapshot(tx: Transaction, user: str, work: CommandSpec) -> None:
    if work.snapshot and not tx.snapshots.is_whole(user, work.snapshot):
        raise InputError(
            "The snapshot of its folder is no longer kept.", remedy="Submit it anew from there."
        )


def _require_room(tx: Transaction, user: str, more: int) -> None:
    if tx.jobs.count_unfinished(user) + more > MAX_QUEUED:
        raise RefusedError(
            f"You would have more than the limit of {MAX_QUEUED:,} unfinished jobs.",
            remedy="Wait for some, or kill them.",
        )


MAX_SNAPSHOT_BYTES = 2 * 1024**3
_PIECES_PER_MIB = 1024**2 // PIECE_BYTES


def store_snapshot(uow: UnitOfWork, user: str, packed: bytes, quota_mib: int | None) -> str:
    if not 0 < len(packed) <= MAX_SNAPSHOT_BYTES:
        raise InputError("A packed snapshot must have between one byte and 2 GiB.")
    digest = hashlib.sha256(user.encode() + b"\0" + hashlib.sha256(packed).digest()).hexdigest()
    numbers = range(-(-len(packed) // PIECE_BYTES))
    with uow.write() as tx:
        tx.snapshots.begin(user, digest, len(numbers))
        if quota_mib is not None:
            _make_room(tx, user, digest, quota_mib)
    for first in numbers[::PIECES_AT_ONCE]:
        some = numbers[first : first + PIECES_AT_ONCE]
        with uow.write() as tx:
            if not tx.snapshots.has(digest):
                raise RefusedError(
                    "Another of your snapshots has taken the room of this one.",
                    remedy="Submit one at a time.",
                )
            tx.snapshots.write(digest, {n: _piece(packed, n) for n in some})
    return digest


def _make_room(tx: Transaction, user: str, newest: str, quota_mib: int) -> None:
    """Those that are kept only for `rerun` give way, from the oldest on."""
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
    return packed[number * PIECE_BYTES : (number + 1) * PIECE_BYTES]


def read_snapshot(tx: Transaction, digest: str, first: int) -> tuple[bytes, int]:
    """Return some chunks of a snapshot from number `first` on, and the number to go on from."""
    return tx.snapshots.read(digest, first), first + PIECES_AT_ONCE


def prune_rerun_data(tx: Transaction, keep: timedelta) -> None:
    """Delete a batch of the snapshots and variables that were kept only for `rerun`."""
    tx.idempotency_keys.forget_expired()  # Their fingerprints are hashes over the variables.
    tx.snapshots.forget_one(tx.now - keep)
    tx.jobs.erase_env(ended_before=tx.now - keep)
