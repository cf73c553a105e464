"""The routes outside the API's prefix, which other programs poll: health, metrics and feeds."""

from datetime import timedelta

from fastapi import Response

from hive.reserve.api import exports
from hive.reserve.api.responses import Health
from hive.reserve.domain.errors import NotFoundError
from hive.reserve.server.auth import ANYONE, authorized_router
from hive.reserve.server.context import Context
from hive.reserve.server.metrics import MEDIA_TYPE, Metrics
from hive.reserve.settings import current_user

router = authorized_router("Monitoring and feeds")

FEED_LOOKS_BACK = timedelta(days=30)
FEED_LIMIT = 5000

_TEXT = {"schema": {"type": "string"}}


@router.get("/healthz", openapi_extra=ANYONE)
def check_health(context: Context) -> Health:
    """Check the server's health.

    The status is 503 if the database cannot be read, or if this server's watcher has stalled.
    """
    if health := context.app_state.watcher_health:
        health.check()
    return Health(watching=context.calendar.watcher.get(current_user()) is not None)


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": _TEXT}}},
    openapi_extra=ANYONE,
)
def get_metrics(context: Context) -> Response:
    """Get the metrics for Prometheus.

    Anyone gets the totals. A request with a token also gets each node and GPU.
    """
    metrics: Metrics = context.request.app.state.metrics
    # A scraper whose token was revoked should fail, not quietly get less.
    is_member = "authorization" in context.request.headers and bool(context.user)
    return Response(metrics.render(detailed=is_member), media_type=MEDIA_TYPE)


@router.get(
    "/feeds/{secret}.ics",
    response_class=Response,
    responses={200: {"content": {"text/calendar": _TEXT}}},
    openapi_extra=ANYONE,
)
def get_feed(context: Context, secret: str, everyone: bool = False) -> Response:
    """Get the bookings of a feed token's user as iCalendar.

    The feed has all current and upcoming bookings, and those of the last 30 days. With `everyone`,
    it has all users' bookings that have not ended. It holds at most 5,000, and leaves out ended
    ones first.
    """
    calendar = context.calendar
    if not (feed := calendar.accounts.identify("feed", secret)):
        raise NotFoundError("There is no such feed.", remedy="Make a new one under My account.")
    bookings = calendar.bookings.list(feed.user, everyone=everyone, limit=FEED_LIMIT)
    if not everyone:
        now, live = calendar.now(), {booking.id for booking in bookings}
        past = calendar.bookings.list(
            feed.user, start=now - FEED_LOOKS_BACK, end=now, limit=FEED_LIMIT
        )
        bookings = [*bookings, *(ended for ended in past if ended.id not in live)][:FEED_LIMIT]
    return Response(exports.as_icalendar(bookings, calendar.name()), media_type="text/calendar")
