"""The routes for usage reports and the audit log."""

from datetime import datetime

from hive.reserve.api.documents.reports import ReportDocument, report_document
from hive.reserve.api.responses import Page
from hive.reserve.domain.reports import AuditEntry, By, Per
from hive.reserve.server.auth import MEMBERS, authorized_router
from hive.reserve.server.context import Context, Paged

router = authorized_router("Reports")


@router.get("/audit", openapi_extra=MEMBERS)
def list_audit(
    context: Context,
    pager: Paged,
    subject: str | None = None,
    actor: str | None = None,
    since: datetime | None = None,
) -> Page[AuditEntry]:
    """List the entries of the audit log, newest first.

    Only admins see the entries that are not about bookings.
    """
    entries = context.calendar.reports.audit(
        context.user,
        subject=subject,
        actor=actor,
        since=since,
        before=pager.cursor,
        limit=pager.wanted,
    )
    return pager.cut(entries[::-1])


@router.get("/reports/usage", openapi_extra=MEMBERS)
def report_usage(
    context: Context,
    start: datetime,
    end: datetime | None = None,
    by: By = "user",
    per: Per | None = None,
    zone: str = "UTC",
) -> ReportDocument:
    """Report how many GPU-hours were booked, and how they were used.

    With `per`, the report's `parts` are the days, weeks or months of the time zone `zone`.
    """
    report = context.calendar.reports.usage(
        context.user, start=start, end=end, by=by, per=per, zone=zone
    )
    return report_document(report)
