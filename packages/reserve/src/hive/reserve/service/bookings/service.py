"""The use cases for bookings."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from hive.core import InputError, RefusedError
from hive.reserve.domain.availability import Bar, Timeline, TimelineBlackout
from hive.reserve.domain.bookings import Booking, renewed, with_lapse_applied
from hive.reserve.domain.requests import BookingChange, BookingRequest, EditOptions
from hive.reserve.domain.spans import Span, moment, overlap, span, tick
from hive.reserve.domain.validation import check_count, check_period, check_text
from hive.reserve.service import permissions
from hive.reserve.service.bookings import allocation, changes
from hive.reserve.service.idempotency import IdempotentCall
from hive.reserve.service.nodes.catalog import GpuSnapshot
from hive.reserve.service.nodes.fleet import ProbeResult, PromptProbe, expiries
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction

LONGEST_TIMELINE = timedelta(days=32)
_MAX_FILTER_LENGTH = 200


class BookingService:
    """Makes, changes and lists bookings. Every method takes the acting user.

    A call with a `key` takes effect once, however often it is repeated with that key.
    `api.protocol.Bookings` describes the other arguments.
    """

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def get(self, user: str, booking_id: int) -> Booking:
        """Return a booking by its id, whoever holds it."""
        with self._uow.read() as tx:
            return with_lapse_applied(permissions.any_booking(tx, booking_id))

    def timeline(
        self, user: str, start: datetime, end: datetime, *, node_ids: Collection[str] = ()
    ) -> Timeline:
        """Return the bookings and maintenance in a period, on these nodes or on all."""
        check_period(start, end, "period")
        if end - start > LONGEST_TIMELINE:
            raise InputError(f"A timeline covers at most {LONGEST_TIMELINE.days} days.")
        with self._uow.read() as tx:
            return _timeline(tx, span(start, end), set(node_ids))

    def create(self, user: str, request: BookingRequest, *, key: str | None = None) -> Booking:
        """Book all that was asked for, or else raise `RefusedError` and book nothing.

        It tries the nodes that answer promptly, and waits for the others only after a refusal.
        """
        call = IdempotentCall(user, key, ("book", request))
        # Booking a whole selection, or the earliest window, needs an answer from every node.
        if request.count is not None and not request.earliest:
            prompt = PromptProbe(self._uow.fleet)
            try:
                return self._create(call, request, prompt.run(request.on, request.exclude))
            except (InputError, RefusedError):
                if not prompt.has_skipped_nodes:
                    raise
        return self._create(call, request, self._uow.fleet.probe(request.on, request.exclude))

    def _create(
        self, call: IdempotentCall, request: BookingRequest, probe_result: ProbeResult
    ) -> Booking:
        with self._uow.write_with_gpus(probe_result) as (tx, gpu_snapshot):
            if earlier := call.earlier_booking(tx):
                return earlier
            booking = allocation.book(tx, call.user, request, gpu_snapshot)
            call.record(tx, [booking.id])
            return booking

    def preview(self, user: str, request: BookingRequest) -> Booking:
        """Return the booking that `create` would make now, without holding anything."""
        probe_result = self._uow.fleet.probe(request.on, request.exclude)
        with self._uow.read_with_gpus(probe_result) as (tx, gpu_snapshot):
            return allocation.offer(tx, user, request, gpu_snapshot)

    def rebook(
        self,
        user: str,
        booking_id: int,
        request: BookingRequest,
        *,
        placed: Booking | None = None,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
        key: str | None = None,
    ) -> Booking:
        """Give an upcoming booking the GPUs and times of a request, or else leave it as it is."""
        options = EditOptions(version=version, reason=reason, spare_jobs=spare_jobs)
        call = IdempotentCall(user, key, ("rebook", booking_id, request, version))
        probe_result = self._uow.fleet.probe(request.on, request.exclude)
        with self._uow.write_with_gpus(probe_result) as (tx, gpu_snapshot):
            if earlier := call.earlier_booking(tx):
                return earlier
            booking = allocation.rebook(
                tx, user, booking_id, request, gpu_snapshot, options, placed=placed
            )
            call.record(tx, [booking.id])
            return booking

    def update(
        self,
        user: str,
        booking_id: int,
        wanted: BookingChange,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
        key: str | None = None,
    ) -> Booking:
        """Change a booking's times or texts. It keeps its GPUs."""
        options = EditOptions(version=version, reason=reason, spare_jobs=spare_jobs)
        call = IdempotentCall(user, key, ("change", booking_id, wanted, version))
        ends = expiries(self._uow.fleet.inventory())
        with self._write_for(user, booking_id, wanted) as (tx, gpu_snapshot):
            if earlier := call.earlier_booking(tx):
                return earlier
            booking = changes.change(
                tx, user, booking_id, wanted, options, expiries=ends, gpu_snapshot=gpu_snapshot
            )
            call.record(tx, [booking.id])
            return booking

    @contextmanager
    def _write_for(
        self, user: str, booking_id: int, wanted: BookingChange
    ) -> Iterator[tuple[Transaction, GpuSnapshot | None]]:
        """Open the transaction for a change. Only a new start needs the nodes to be probed."""
        if wanted.start:
            node_ids = {hold.gpu.node_id for hold in self.get(user, booking_id).holds}
            with self._uow.write_with_gpus(self._uow.fleet.probe_nodes(node_ids)) as opened:
                yield opened
        else:
            with self._uow.write() as tx:
                yield tx, None

    def cancel(
        self,
        user: str,
        booking_id: int,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Cancel a booking. Cancelling twice is harmless, so the call can be retried."""
        options = EditOptions(version=version, reason=reason, spare_jobs=spare_jobs)
        with self._uow.write() as tx:
            return changes.cancel(tx, user, booking_id, options)

    def release(
        self,
        user: str,
        booking_id: int,
        *,
        on: Sequence[str] = (),
        count: int | None = None,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
        key: str | None = None,
    ) -> Booking:
        """Give back the selected GPUs, the last `count` of them, or else whatever is left."""
        check_count(count, "GPUs")
        if on and count:
            raise InputError("Say either how many GPUs to release, or which.")
        targets = self._uow.fleet.select(on) if on else None
        options = EditOptions(version=version, reason=reason, spare_jobs=spare_jobs)
        call = IdempotentCall(user, key, ("release", booking_id, on, count, version))
        with self._uow.write() as tx:
            if earlier := call.earlier_booking(tx):
                return earlier
            booking = permissions.own_booking(tx, user, booking_id, version=version)
            if targets is not None:
                gpus = changes.selected_gpus(targets, booking)
            else:
                gpus = (
                    changes.last_gpus(count, booking) if count else changes.remaining_gpus(booking)
                )
            booking = changes.release_gpus(tx, user, booking, gpus, options)
            call.record(tx, [booking.id])
            return booking

    def renew(self, user: str, booking_id: int) -> Booking:
        """Renew a booking's lease.

        A late renewal succeeds unless another writer has ended the booking, so this transaction
        does not begin by ending lapsed bookings.
        """
        with self._uow.database.transaction(write=True) as tx:
            booking = permissions.own_booking(tx, user, booking_id)
            return tx.bookings.save(renewed(booking)) if booking.lease_end else booking

    def list(
        self,
        user: str,
        *,
        everyone: bool = False,
        holder: str | None = None,
        past: bool = False,
        start: datetime | None = None,
        end: datetime | None = None,
        after: int = 0,
        limit: int | None = None,
    ) -> list[Booking]:
        """Return the bookings that hold a GPU between `start`, by default now, and `end`.

        `past` includes ended and cancelled bookings.
        """
        check_period(start, end, "period")
        check_text(holder, "user's name", _MAX_FILTER_LENGTH)
        of_user = holder or (None if everyone else user)
        with self._uow.read() as tx:
            return find_bookings(
                tx, of_user, past=past, start=start, end=end, after=after, limit=limit
            )


def find_bookings(
    tx: Transaction,
    user: str | None,
    *,
    past: bool,
    start: datetime | None,
    end: datetime | None,
    after: int = 0,
    limit: int | None = None,
) -> list[Booking]:
    """Return the bookings of a user, or of everyone, with lapsed leases applied."""
    within = span(start or (None if past else tx.now), end)
    # Lapsed bookings are filtered out afterwards, so fetch enough to still fill the page.
    fetch_limit = limit and limit + len(tx.bookings.lapsed())
    bookings = tx.bookings.find(within, user=user, cancelled=past, after=after, limit=fetch_limit)
    first = moment(within[0])
    return [
        booking
        for booking in map(with_lapse_applied, bookings)
        if past or any(hold.outlasts(first) for hold in booking.holds)
    ][:limit]


def _timeline(tx: Transaction, within: Span, node_ids: Collection[str]) -> Timeline:
    """Build the timeline of these nodes, or of all nodes if none is named."""
    catalog = tx.nodes.catalog()
    gpus = [gpu for gpu in catalog.present if not node_ids or gpu.node_id in node_ids]
    positions = {gpu.id: position for position, gpu in enumerate(gpus)}

    def positions_of(ids: Iterable[str]) -> list[int]:
        return sorted(positions[gpu_id] for gpu_id in ids if gpu_id in positions)

    blackouts = (
        TimelineBlackout(
            maintenance=maintenance.id,
            reason=maintenance.reason,
            start=maintenance.start.timestamp(),
            end=maintenance.end.timestamp() if maintenance.end else None,
            gpus=positions_of(catalog.touched_by(maintenance.hardware)),
        )
        for maintenance in tx.rules.maintenance()
        if overlap(span(maintenance.start, maintenance.end), within)
    )
    rows = tx.holds.bars(within, list(positions) if node_ids else None)
    return Timeline(
        as_of=tx.now,
        gpus=gpus,
        spans=list(
            _bars(rows, cache(lambda ids: positions_of(ids.split(","))), tick(tx.now), within)
        ),
        closures=[blackout for blackout in blackouts if blackout["gpus"]],
    )


def _bars(
    rows: Iterable[Any], positions_of: Callable[[str], list[int]], now: int, within: Span
) -> Iterator[Bar]:
    for booking, user, start, held_until, ids, title, lease_end, version in rows:
        end = min(held_until, lease_end) if lease_end and lease_end <= now else held_until
        if end > max(start, within[0]) and (gpus := positions_of(ids)):
            yield Bar(
                booking=booking,
                version=version,
                user=user,
                title=title,
                start=start / 1e6,
                end=end / 1e6,
                gpus=gpus,
            )
