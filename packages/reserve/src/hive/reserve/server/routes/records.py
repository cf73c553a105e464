"""The audit log, reports, imports and backups."""

import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from fastapi import Response
from fastapi.responses import StreamingResponse

from hive.reserve.api import requests
from hive.reserve.api.responses import Page
from hive.reserve.domain.audit import AuditEntry
from hive.reserve.domain.imports import ImportReport
from hive.reserve.domain.reports import By, Per, Report
from hive.reserve.server.gate import ADMINS, BODY_LIMIT, MEMBERS, gated_router
from hive.reserve.server.paging import Paged
from hive.reserve.server.visits import Here

router = gated_router("Records")

_SQLITE = "application/vnd.sqlite3"


@router.get("/audit", openapi_extra=MEMBERS)
def list_audit(
    visit: Here,
    pager: Paged,
    subject: str | None = None,
    actor: str | None = None,
    since: datetime | None = None,
) -> Page[AuditEntry]:
    """Newest first. Only admins see the entries that are not about bookings."""
    found = visit.calendar.audit(
        visit.user,
        subject=subject,
        actor=actor,
        since=since,
        before=pager.cursor,
        limit=pager.wanted,
    )
    return pager.cut(found[::-1])


@router.get("/reports/usage", openapi_extra=MEMBERS)
def report_usage(
    visit: Here,
    start: datetime,
    end: datetime | None = None,
    by: By = "user",
    per: Per | None = None,
    zone: str = "UTC",
) -> Report:
    """GPU-hours: booked, and how they were used.

    With `per`, its `parts` are the days, weeks or months of the time zone `zone`.
    """
    watching = visit.calendar.watching
    return watching.report(visit.user, start=start, end=end, by=by, per=per, zone=zone)


@router.post("/imports", openapi_extra=ADMINS | {BODY_LIMIT: 64})
def import_archive(visit: Here, body: requests.Import, dry_run: bool = False) -> ImportReport:
    """Each record is imported once, however often it is sent."""
    return visit.calendar.import_archive(visit.user, body, dry_run=dry_run)


@router.get(
    "/backup",
    response_class=Response,
    responses={200: {"content": {_SQLITE: {"schema": {"type": "string", "format": "binary"}}}}},
    openapi_extra=ADMINS,
)
def download_backup(visit: Here) -> Response:
    """The whole calendar as an SQLite file, with password hashes and every job's variables."""
    with tempfile.TemporaryDirectory(prefix="hive-") as folder:
        path = Path(folder, "calendar.db")
        visit.calendar.backup(visit.user, str(path))
        headers = {
            "Content-Length": str(path.stat().st_size),
            "Content-Disposition": f"attachment; filename={path.name}",
        }
        # An open file outlasts its name, so none is left behind however the download ends.
        return StreamingResponse(_pieces(path.open("rb")), headers=headers, media_type=_SQLITE)


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while piece := file.read(256 * 1024):
            yield piece
