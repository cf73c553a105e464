"""Everything that can be done with a calendar."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from hive.core import InputError, RefusedError
from hive.reserve.domain.availability import assess
from hive.reserve.domain.bookings import (
    LEASE,
    Booking,
    Hold,
    cancelled,
    released,
    remaining,
    renewed,
    settled,
    without_nodes,
)
from hive.reserve.domain.devices import Sighting
from hive.reserve.domain.placement import place
from hive.reserve.service.refusal import refusal
from hive.reserve.service.survey import Fleet, Survey
from hive.reserve.service.values import CalendarName, Overview, Request, no_such_booking
from hive.reserve.store.database import Database, Transaction


class Calendar:
    """Everyone may see every booking and book every GPU. Only its holder may change a booking."""

    def __init__(self, database: Database, fleet: Fleet) -> None:
        self._database = database
        self._fleet = fleet

    def name(self) -> CalendarName:
        return CalendarName(location=self._database.location, private=self._database.private)

    def overview(self, user: str) -> Overview:
        survey = self._fleet.survey(user)
        with self._changing() as tx:
            live = tx.bookings.find()
            sightings = _record(tx, survey)
        gpus = assess(sightings, live, user=user, start=tx.now, end=tx.now + timedelta.resolution)
        mine = tuple(booking for booking in live if booking.user == user)
        return Overview(gpus=tuple(gpus), unread=survey.unread, bookings=mine)

    def book(self, user: str, request: Request) -> Booking:
        survey = self._fleet.survey(user, request.on, request.exclude)
        with self._changing() as tx:
            start, end = tx.now, tx.now + request.duration
            gpus = assess(_record(tx, survey), tx.bookings.find(), user=user, start=start, end=end)
            scope = survey.scope([one.gpu for one in gpus])
            if chosen := place(request.count, gpus, scope, prefer_node=request.prefer_node):
                return tx.bookings.add(
                    user=user,
                    title=request.title or None,
                    held=[Hold(gpu=gpu, start=start, end=end) for gpu in chosen],
                    lease_end=start + LEASE if request.leased else None,
                )
        # Raised outside the transaction, which keeps what the survey found.
        raise refusal(request.count, gpus, scope, survey)

    def booking(self, user: str, booking_id: int) -> Booking:
        with self._database.transaction(write=False) as tx:
            return settled(_get(tx, booking_id))

    def bookings(self, user: str, *, everyone: bool = False, past: bool = False) -> list[Booking]:
        with self._database.transaction(write=False) as tx:
            found = tx.bookings.find(user=None if everyone else user, past=past)
        return [one for one in map(settled, found) if past or remaining(one)]

    def cancel(self, user: str, booking_id: int) -> Booking:
        """Cancelling twice is harmless, so that a call can be retried."""
        with self._changing() as tx:
            booking = _get_own(tx, user, booking_id)
            if booking.state == "ended":
                raise InputError(f"Booking {booking_id} has already ended.")
            return booking if booking.cancelled_at else _save(tx, cancelled(booking))

    def release(self, user: str, booking_id: int) -> Booking:
        """End it now, unless it is already over."""
        with self._changing() as tx:
            return _save(tx, released(_get_own(tx, user, booking_id), tx.now))

    def renew(self, user: str, booking_id: int) -> Booking:
        """Keep a leased booking. A late call is in time as long as nothing else was changed."""
        with self._database.transaction(write=True) as tx:
            return _save(tx, renewed(_get_own(tx, user, booking_id)))

    def change_nodes(self, user: str, *, added: Mapping[str, str], removed: frozenset[str]) -> None:
        """`added` has names by id. Whatever is held on the `removed` ids ends now."""
        with self._changing() as tx:
            for booking in tx.bookings.find():
                if (left := without_nodes(booking, removed)) != booking:
                    tx.bookings.save(left)
            tx.registry.retire_nodes(removed)
            tx.registry.register_nodes(added)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _changing(self) -> Iterator[Transaction]:
        with self._database.transaction(write=True) as tx:
            for booking in tx.bookings.lapsed():
                tx.bookings.save(settled(booking))
            yield tx


def _record(tx: Transaction, survey: Survey) -> list[Sighting]:
    """Remember what the survey saw, and add the GPUs that it could not see."""
    known = set(tx.registry.gpus())
    gone, unseen = survey.missing(known)
    # A broken GPU says too little about itself to be remembered by.
    news = [one.gpu for one in survey.seen if not one.error and one.gpu not in known]
    tx.registry.register_nodes(survey.nodes)
    tx.registry.register_gpus(news)
    tx.registry.retire_gpus(gpu.id for gpu in gone)
    return survey.sightings(unseen)


def _get(tx: Transaction, booking_id: int) -> Booking:
    if booking := tx.bookings.get(booking_id):
        return booking
    raise no_such_booking(booking_id)


def _get_own(tx: Transaction, user: str, booking_id: int) -> Booking:
    booking = _get(tx, booking_id)
    if booking.user != user:
        raise RefusedError(
            f"Booking {booking_id} is {booking.user}'s.", remedy="Only its holder can change it."
        )
    return booking


def _save(tx: Transaction, booking: Booking) -> Booking:
    tx.bookings.save(booking)
    return booking
