"""The runs of a booking."""

from hive.reserve.api import requests
from hive.reserve.api.responses import Page
from hive.reserve.domain.runs import BookedRun
from hive.reserve.server.gate import OWNER_OR_ADMINS, gated_router
from hive.reserve.server.paging import Paged
from hive.reserve.server.visits import Here

router = gated_router("Bookings")


@router.get("/bookings/{booking_id}/runs", openapi_extra=OWNER_OR_ADMINS)
def list_runs(visit: Here, pager: Paged, booking_id: int) -> Page[BookedRun]:
    """List the booking's open runs and its latest ended ones, oldest first."""
    return pager.by_place(visit.calendar.runs.of(visit.user, booking_id))


@router.post("/bookings/{booking_id}/runs", openapi_extra=OWNER_OR_ADMINS)
def save_run(visit: Here, booking_id: int, body: requests.SavedRun) -> BookedRun:
    """Record a run that is about to start in the booking, or replace the record of its id.

    The watcher then keeps the run in step with the booking. Recording that a run with `releases`
    has ended releases the booking.
    """
    return visit.calendar.runs.save(visit.user, booking_id, body)
