"""The routes for the calendar as a whole: imports and backups."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fastapi import Response
from fastapi.responses import StreamingResponse

from hive.reserve.api import requests
from hive.reserve.domain.imports import ImportReport
from hive.reserve.server.auth import ADMINS, BODY_LIMIT, authorized_router
from hive.reserve.server.context import Context

router = authorized_router("Calendar")

_SQLITE = "application/vnd.sqlite3"


@router.post("/imports", openapi_extra=ADMINS | {BODY_LIMIT: 64})
def import_archive(context: Context, body: requests.Import, dry_run: bool = False) -> ImportReport:
    """Import another system's records.

    Each record is imported once, however often it is sent.
    """
    return context.calendar.import_archive(context.user, body, dry_run=dry_run)


@router.get(
    "/backup",
    response_class=Response,
    responses={200: {"content": {_SQLITE: {"schema": {"type": "string", "format": "binary"}}}}},
    openapi_extra=ADMINS,
)
def download_backup(context: Context) -> Response:
    """Download the whole calendar as an SQLite file.

    The file includes password hashes and every job's environment variables.
    """
    with tempfile.TemporaryDirectory(prefix="hive-") as folder:
        path = Path(folder, "calendar.db")
        context.calendar.backup(context.user, str(path))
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
