"""Bookings."""

from datetime import datetime
from typing import Annotated

from fastapi import Query, Response
from pydantic import TypeAdapter

from hive.reserve.api import requests
from hive.reserve.api.responses import BookingDocument, Page
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.timeline import Timeline
from hive.reserve.server.gate import MEMBERS, OWNER_OR_ADMINS, gated_router
from hive.reserve.server.paging import Paged
from hive.reserve.server.visits import Here, Key, Version, check_selectors

router = gated_router("Bookings")

_TIMELINE = TypeAdapter(Timeline)

SpareJobs = Annotated[
    bool, Query(description="Refuse if this would end a job in the booking, or cut one short.")
]
Reason = Annotated[str | None, Query(description="Why, for the notice to the booking's holder.")]


@router.get("/bookings", openapi_extra=MEMBERS)
def list_bookings(
    visit: Here,
    pager: Paged,
    everyone: bool = False,
    holder: str | None = None,
    past: bool = False,
    start: datetime | None = None,
    end: datetime | None = None,
) -> Page[BookingDocument]:
    """Yours that hold a GPU between `start`, or now, and `end`, by id.

    `past` adds the ended and the cancelled.
    """
    found = visit.calendar.bookings(
        visit.user,
        everyone=everyone,
        holder=holder,
        past=past,
        start=start,
        end=end,
        after=pager.cursor or 0,
        limit=pager.wanted,
    )
    return pager.cut(found)


@router.post(
    "/bookings",
    status_code=201,
    response_model=BookingDocument,
    responses={200: {"model": BookingDocument, "description": "A dry run's, whose id is 0."}},
    openapi_extra=MEMBERS,
)
def book(
    visit: Here,
    body: requests.NewBooking,
    response: Response,
    key: Key = None,
    dry_run: bool = False,
) -> Booking:
    """All that was asked for, or nothing. With `dry_run`, only what it would be."""
    check_selectors(body.on, body.exclude)
    if dry_run:
        response.status_code = 200
        return visit.calendar.offer(visit.user, body)
    return visit.calendar.book(visit.user, body, key=key)


@router.get("/bookings/{booking_id}", response_model=BookingDocument, openapi_extra=MEMBERS)
def get_booking(visit: Here, booking_id: int) -> Booking:
    return visit.calendar.booking(visit.user, booking_id)


@router.patch(
    "/bookings/{booking_id}", response_model=BookingDocument, openapi_extra=OWNER_OR_ADMINS
)
def change_booking(
    visit: Here,
    booking_id: int,
    body: requests.BookingChangeBody,
    key: Key = None,
    spare_jobs: SpareJobs = False,
    version: Version = None,
    reason: Reason = None,
) -> Booking:
    """Move, extend, shorten or retitle it, on the same GPUs."""
    return visit.calendar.change(
        visit.user, booking_id, body, spare_jobs=spare_jobs, version=version, reason=reason, key=key
    )


@router.put("/bookings/{booking_id}", response_model=BookingDocument, openapi_extra=OWNER_OR_ADMINS)
def rebook(
    visit: Here,
    booking_id: int,
    body: requests.Rebooking,
    key: Key = None,
    spare_jobs: SpareJobs = False,
    version: Version = None,
    reason: Reason = None,
) -> Booking:
    """Give an upcoming booking whatever this request gets. If refused, it stays as it is."""
    check_selectors(body.on, body.exclude)
    return visit.calendar.rebook(
        visit.user,
        booking_id,
        body,
        placed=body.placed,
        spare_jobs=spare_jobs,
        version=version,
        reason=reason,
        key=key,
    )


@router.delete(
    "/bookings/{booking_id}", response_model=BookingDocument, openapi_extra=OWNER_OR_ADMINS
)
def cancel_booking(
    visit: Here,
    booking_id: int,
    spare_jobs: SpareJobs = False,
    version: Version = None,
    reason: Reason = None,
) -> Booking:
    """Cancel a booking, and end the jobs that run in it. It remains in the history."""
    return visit.calendar.cancel(
        visit.user, booking_id, spare_jobs=spare_jobs, version=version, reason=reason
    )


@router.post(
    "/bookings/{booking_id}/release", response_model=BookingDocument, openapi_extra=OWNER_OR_ADMINS
)
def release_booking(
    visit: Here,
    booking_id: int,
    body: requests.Release,
    key: Key = None,
    spare_jobs: SpareJobs = False,
    version: Version = None,
    reason: Reason = None,
) -> Booking:
    """Give back the selected GPUs, the last `count` of them, or else whatever is left."""
    check_selectors(body.on)
    return visit.calendar.release(
        visit.user,
        booking_id,
        on=body.on,
        count=body.count,
        spare_jobs=spare_jobs,
        version=version,
        reason=reason,
        key=key,
    )


@router.post(
    "/bookings/{booking_id}/renew", response_model=BookingDocument, openapi_extra=OWNER_OR_ADMINS
)
def renew_booking(visit: Here, booking_id: int) -> Booking:
    """Keep a leased booking for three more minutes."""
    return visit.calendar.renew(visit.user, booking_id)


@router.get("/timeline", response_model=Timeline, openapi_extra=MEMBERS)
def get_timeline(
    visit: Here,
    start: datetime,
    end: datetime,
    node: Annotated[tuple[str, ...], Query(description="Only these, by id.")] = (),
) -> Response:
    """Everyone's bookings and all maintenance in up to 32 days, compact enough to draw at once."""
    found = visit.calendar.timeline(visit.user, start, end, node_ids=node)
    return Response(_TIMELINE.dump_json(found), media_type="application/json")
