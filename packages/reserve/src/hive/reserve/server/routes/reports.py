"""The routes for usage reports and the audit log."""

from datetime import datetime

from hive.reserve.api.responses import Page
from hive.reserve.domain.reports import AuditEntry, By, Per, Report
from hive.reserve.server.auth import MEMBERS, authorized_router
from hive.reserve.server.context import Context
from hive.reserve.server.pagination import Paged

router = authorized_router("Reports")


@router.get("/audit", openapi_extra=MEMBERS)
def list_audit(
    context: Context,
    pager: Paged,
    subject: str | None = None,
    actor: str | None = None,
    since: datetime | None = None,
) -> Page[AuditEntry]:
    """Newest first. Only admins see the entries that are not about bookings."""
    found = context.calendar.reports.audit(
        context.user,
        subject=subject,
        actor=actor,
        since=since,
        before=pager.cursor,
        limit=pager.wanted,
    )
    return pager.cut(found[::-1])


@router.get("/reports/usage", openapi_extra=MEMBERS)
def report_usage(
    context: Context,
    start: datetime,
    end: datetime | None = None,
    by: By = "user",
    per: Per | None = None,
    zone: str = "UTC",
) -> Report:
    """GPU-hours: booked, and how they were used.

    With `per`, its `parts` are the days, weeks or months of the time zone `zone`.
    """
    return context.calendar.reports.usage(
        context.user, start=start, end=end, by=by, per=per, zone=zone
    )
