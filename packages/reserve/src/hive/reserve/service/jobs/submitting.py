"""Putting jobs into the queue."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from hive.core import InputError, RefusedError, format_time, plural
from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.errors import ForbiddenError
from hive.reserve.domain.job_requests import JobRequest
from hive.reserve.domain.jobs import CommandSpec, Job, JobSpec
from hive.reserve.domain.nodes import fold_gpus
from hive.reserve.domain.placement import Pool, Shape
from hive.reserve.domain.requests import BookingRequest, NoRoomError, check_duration
from hive.reserve.domain.scheduler.entries import Slot
from hive.reserve.domain.spans import moment, tick, ticks
from hive.reserve.domain.sweeps import substituted
from hive.reserve.domain.watcher import Permit
from hive.reserve.service.booking import not_past, require_live, settle
from hive.reserve.service.jobs.holding import hold, pool_for, where_of
from hive.reserve.service.obstacles import check_length, too_far_ahead
from hive.reserve.service.permissions import any_booking
from hive.reserve.service.planning import PlacementRequest, Planner
from hive.reserve.service.refusal import refusal, require_enough
from hive.reserve.service.stock import GpuSnapshot, pool_of
from hive.reserve.store.database import Transaction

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
        sightings = self.pool.sightings.values()
        read = {one.gpu.node_id for one in sightings if one.condition != "unknown"}
        return [node_id for node_id in self.node_ids if node_id in read] or self.node_ids


def draft(tx: Transaction, user: str, wanted: JobRequest, stock: GpuSnapshot) -> Draft:
    definition = JobSpec(
        work=wanted.work,
        count=wanted.count or 0,
        nodes=wanted.nodes,
        duration=wanted.duration,
        start=wanted.start and moment(not_past(wanted.start, tx.now)),
        inside=wanted.inside,
        model=wanted.model,
        min_memory_mib=wanted.min_memory_mib,
        preemptible=wanted.preemptible,
        parameter_servers=wanted.parameter_servers,
        max_running=wanted.max_running,
        title=wanted.title or None,
    )
    # A folder that today's nodes have may be missing on a node that comes later.
    if wanted.on or wanted.exclude or wanted.work.cwd:
        pool = pool_of(stock, wanted.model, wanted.min_memory_mib)
        if wanted.inside is None:
            _require_enough(definition, stock, pool)
        else:
            selected = [one for one in stock.sightings if one.gpu.id in stock.scope.selected]
            pool = Pool(selected, everything=stock.sightings, expiries={})
        definition = replace(definition, where=where_of(pool))
    return checked(tx, user, definition, stock)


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


def checked(tx: Transaction, user: str, definition: JobSpec, stock: GpuSnapshot) -> Draft:
    """Refuses a job that would wait for ever."""
    if definition.inside is not None:
        return _inside(definition, _own_booking(tx, user, definition.inside), stock)
    pool = pool_for(definition, stock)
    _require_enough(definition, stock, pool)
    planner = _planner(tx, user, Draft(definition, pool))
    check_length(planner)
    if definition.preemptible:
        length = min(planner.wish.length, ticks(_USEFUL_GAP))
        planner = Planner(tx, replace(planner.wish, length=length))
    if planner.earliest(hopeful=True) is None:
        raise refusal(planner, stock, fits=None)
    return Draft(definition, pool)


def permitted(found: Draft, permits: Sequence[Permit]) -> Draft:
    """Without the nodes on which the watcher cannot act as the user."""
    if not (denied := {permit.node_id: permit for permit in permits if not permit.run}):
        return found
    rest = [one for one in found.pool.sightings.values() if one.gpu.node_id not in denied]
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
    stock: GpuSnapshot,
) -> list[Job]:
    definition = found.definition
    _require_snapshot(tx, user, definition.work)
    _require_room(tx, user, len(values))
    jobs = tx.jobs.add([new_job(tx, user, definition, own) for own in values])
    for job in jobs:
        tx.audit.add(user, "submit", f"job:{job.id}", job.title or "")
    if definition.start and definition.inside is None:
        return _booked(tx, jobs, checked(tx, user, definition, stock), stock)
    return jobs


def new_job(tx: Transaction, user: str, definition: JobSpec, values: Mapping[str, str]) -> Job:
    title = substituted(definition.title or "", values)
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


def _booked(tx: Transaction, jobs: list[Job], found: Draft, stock: GpuSnapshot) -> list[Job]:
    """The first must fit at its time. Those of a sweep that do not, queue from then on."""
    planner = _planner(tx, jobs[0].user, found)
    if not too_far_ahead(planner, planner.wish.start):
        _require_fit(planner, stock)
    for place, job in enumerate(jobs[: found.definition.max_running]):
        planner = _planner(tx, job.user, found)
        span = planner.wish.span
        if place and (planner.excess(span) or not planner.place(span)):
            break
        slot = Slot(tuple(settle(planner, stock, earliest=False)[1]), *span)
        job = replace(hold(tx, job, slot, by=job.user), expected_start=moment(slot.start))
        jobs[place] = tx.jobs.save(job)
    return jobs


def _require_fit(planner: Planner, stock: GpuSnapshot) -> None:
    try:
        settle(planner, stock, earliest=False)
    except NoRoomError as error:
        when = f"It would fit from {format_time(error.fits_at)}. " if error.fits_at else ""
        remedy = f"{when}Without --at, it starts as soon as there is room."
        raise NoRoomError(error.message, remedy=remedy, fits_at=error.fits_at) from None


def _planner(tx: Transaction, user: str, found: Draft) -> Planner:
    definition = found.definition
    wish = PlacementRequest(
        asker=user,
        holder=user,
        pool=found.pool,
        shape=Shape(count=definition.count, nodes=definition.nodes),
        start=tick(max(definition.start or tx.now, tx.now)),
        length=ticks(definition.duration or timedelta()),
        made_at=tick(tx.now),
    )
    return Planner(tx, wish)


def _require_enough(definition: JobSpec, stock: GpuSnapshot, pool: Pool) -> None:
    request = BookingRequest(
        count=definition.count,
        nodes=definition.nodes,
        duration=definition.duration,
        model=definition.model,
        min_memory_mib=definition.min_memory_mib,
    )
    require_enough(request, stock, pool)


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


def _inside(definition: JobSpec, booking: Booking, stock: GpuSnapshot) -> Draft:
    pool = pool_for(definition, stock, booking)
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
