"""The routes for bookings, and for the runs in them."""

from datetime import datetime
from typing import Annotated

from fastapi import Query, Response
from pydantic import TypeAdapter

from hive.reserve.api import requests
from hive.reserve.api.documents.bookings import BookingDocument, booking_document
from hive.reserve.api.responses import Page
from hive.reserve.domain.availability import Timeline
from hive.reserve.domain.runs import BookedRun
from hive.reserve.server.auth import MEMBERS, OWNER_OR_ADMINS, authorized_router
from hive.reserve.server.context import Context, Key, Paged, Version, check_selectors

router = authorized_router("Bookings")

_TIMELINE = TypeAdapter(Timeline)

SpareJobs = Annotated[
    bool, Query(description="Refuse if this would end a job in the booking, or cut one short.")
]
Reason = Annotated[str | None, Query(description="The booking's holder is told this reason.")]


@router.get("/bookings", openapi_extra=MEMBERS)
def list_bookings(
    context: Context,
    pager: Paged,
    everyone: bool = False,
    holder: str | None = None,
    past: bool = False,
    start: datetime | None = None,
    end: datetime | None = None,
) -> Page[BookingDocument]:
    """List your bookings that hold a GPU between `start`, or now, and `end`.

    They are in the order of their ids. `past` adds the ended and the cancelled ones. `everyone` and
    `holder` list other users' bookings.
    """
    bookings = context.calendar.bookings.list(
        context.user,
        everyone=everyone,
        holder=holder,
        past=past,
        start=start,
        end=end,
        after=pager.cursor or 0,
        limit=pager.wanted,
    )
    return pager.cut(bookings, booking_document)


@router.post(
    "/bookings",
    status_code=201,
    responses={
        200: {"model": BookingDocument, "description": "A dry run gives a booking with the id 0."}
    },
    openapi_extra=MEMBERS,
)
def book(
    context: Context,
    body: requests.NewBooking,
    response: Response,
    key: Key = None,
    dry_run: bool = False,
) -> BookingDocument:
    """Book all the GPUs that the request asks for, or none.

    With `dry_run`, nothing is booked, and the answer shows what would be.
    """
    check_selectors(body.on, body.exclude)
    if dry_run:
        response.status_code = 200
        return booking_document(context.calendar.bookings.preview(context.user, body))
    return booking_document(context.calendar.bookings.create(context.user, body, key=key))


@router.get("/bookings/{booking_id}", openapi_extra=MEMBERS)
def get_booking(context: Context, booking_id: int) -> BookingDocument:
    """Get any user's booking by its id."""
    return booking_document(context.calendar.bookings.get(context.user, booking_id))


@router.patch("/bookings/{booking_id}", openapi_extra=OWNER_OR_ADMINS)
def change_booking(
    context: Context,
    booking_id: int,
    body: requests.BookingChangeBody,
    key: Key = None,
    spare_jobs: SpareJobs = False,
    version: Version = None,
    reason: Reason = None,
) -> BookingDocument:
    """Move, extend, shorten or retitle a booking, which keeps its GPUs."""
    booking = context.calendar.bookings.update(
        context.user,
        booking_id,
        body,
        spare_jobs=spare_jobs,
        version=version,
        reason=reason,
        key=key,
    )
    return booking_document(booking)


@router.put("/bookings/{booking_id}", openapi_extra=OWNER_OR_ADMINS)
def rebook(
    context: Context,
    booking_id: int,
    body: requests.Rebooking,
    key: Key = None,
    spare_jobs: SpareJobs = False,
    version: Version = None,
    reason: Reason = None,
) -> BookingDocument:
    """Replace the GPUs and times of an upcoming booking.

    If the request is refused, the booking stays as it is.
    """
    check_selectors(body.on, body.exclude)
    booking = context.calendar.bookings.rebook(
        context.user,
        booking_id,
        body,
        placed=body.placed,
        spare_jobs=spare_jobs,
        version=version,
        reason=reason,
        key=key,
    )
    return booking_document(booking)


@router.delete("/bookings/{booking_id}", openapi_extra=OWNER_OR_ADMINS)
def cancel_booking(
    context: Context,
    booking_id: int,
    spare_jobs: SpareJobs = False,
    version: Version = None,
    reason: Reason = None,
) -> BookingDocument:
    """Cancel a booking, and end the jobs that run in it. It remains in the history."""
    booking = context.calendar.bookings.cancel(
        context.user, booking_id, spare_jobs=spare_jobs, version=version, reason=reason
    )
    return booking_document(booking)


@router.post("/bookings/{booking_id}/release", openapi_extra=OWNER_OR_ADMINS)
def release_booking(
    context: Context,
    booking_id: int,
    body: requests.Release,
    key: Key = None,
    spare_jobs: SpareJobs = False,
    version: Version = None,
    reason: Reason = None,
) -> BookingDocument:
    """Release the selected GPUs, the last `count` of them, or else all that remain."""
    check_selectors(body.on)
    booking = context.calendar.bookings.release(
        context.user,
        booking_id,
        on=body.on,
        count=body.count,
        spare_jobs=spare_jobs,
        version=version,
        reason=reason,
        key=key,
    )
    return booking_document(booking)


@router.post("/bookings/{booking_id}/renew", openapi_extra=OWNER_OR_ADMINS)
def renew_booking(context: Context, booking_id: int) -> BookingDocument:
    """Keep a leased booking for three more minutes."""
    return booking_document(context.calendar.bookings.renew(context.user, booking_id))


@router.get("/timeline", response_model=Timeline, openapi_extra=MEMBERS)
def get_timeline(
    context: Context,
    start: datetime,
    end: datetime,
    node: Annotated[
        tuple[str, ...], Query(description="Include only the nodes with these ids.")
    ] = (),
) -> Response:
    """Get everyone's bookings and all maintenance in a period, in a compact form.

    The period may last up to 32 days.
    """
    timeline = context.calendar.bookings.timeline(context.user, start, end, node_ids=node)
    return Response(_TIMELINE.dump_json(timeline), media_type="application/json")


@router.get("/bookings/{booking_id}/runs", openapi_extra=OWNER_OR_ADMINS)
def list_runs(context: Context, pager: Paged, booking_id: int) -> Page[BookedRun]:
    """List the booking's open runs and its latest ended ones, oldest first."""
    return pager.by_position(context.calendar.runs.list(context.user, booking_id))


@router.post("/bookings/{booking_id}/runs", openapi_extra=OWNER_OR_ADMINS)
def save_run(context: Context, booking_id: int, body: requests.SavedRun) -> BookedRun:
    """Record a run that is about to start in the booking, or replace the record of its id.

    The watcher then keeps the run in step with the booking. Recording that a run with `releases`
    has ended releases the booking.
    """
    return context.calendar.runs.save(context.user, booking_id, body)
