"""The requests to a server for usage reports and the audit log."""

from datetime import datetime

from hive.reserve.client.http.transport import Transport
from hive.reserve.domain.reports import AuditEntry, By, Per, Report
from hive.reserve.domain.validation import check_count


class HttpReports:
    """Implements `api.protocol.Reports` with requests to a server."""

    def __init__(self, server: Transport) -> None:
        self._server = server

    def usage(
        self,
        user: str,
        *,
        start: datetime,
        end: datetime | None = None,
        by: By = "user",
        per: Per | None = None,
        zone: str = "UTC",
    ) -> Report:
        """Return a period's GPU-hours, and with `per` those of each day, week or month."""
        query = {"start": start, "end": end, "by": by, "per": per, "zone": zone}
        return self._server.get(Report, "reports/usage", **query)

    def audit(
        self,
        user: str,
        *,
        subject: str | None = None,
        actor: str | None = None,
        since: datetime | None = None,
        limit: int = 100,
    ) -> list[AuditEntry]:
        """Return the newest entries of the audit log, oldest first."""
        check_count(limit, "entries")
        return self._server.pages(
            AuditEntry, "audit", most=limit, subject=subject, actor=actor, since=since
        )[::-1]
