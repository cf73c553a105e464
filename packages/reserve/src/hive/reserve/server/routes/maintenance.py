"""The routes for maintenance."""

from hive.reserve.api import requests
from hive.reserve.api.documents.bookings import MaintenanceDocument, maintenance_document
from hive.reserve.api.responses import Page
from hive.reserve.domain.rules import Maintenance
from hive.reserve.server.auth import ADMINS, MEMBERS, authorized_router
from hive.reserve.server.context import Context, Key, Paged, Version

router = authorized_router("Maintenance")


@router.get("/maintenance", openapi_extra=MEMBERS)
def list_maintenance(context: Context, pager: Paged) -> Page[MaintenanceDocument]:
    """List the current and the upcoming maintenance, in the order of its start."""
    impacts = context.calendar.maintenance.list(context.user)
    return pager.by_position(list(map(maintenance_document, impacts)))


@router.post("/maintenance", openapi_extra=ADMINS)
def add_maintenance(
    context: Context, body: requests.NewMaintenance, key: Key = None, dry_run: bool = False
) -> MaintenanceDocument:
    """Block some GPUs for a period, and list the bookings that overlap it."""
    impact = context.calendar.maintenance.create(
        context.user,
        body.hardware,
        start=body.start,
        end=body.end,
        reason=body.reason,
        cancel=body.cancel,
        agreed=body.agreed,
        dry_run=dry_run,
        key=key,
    )
    return maintenance_document(impact)


@router.delete("/maintenance/{maintenance_id}", openapi_extra=ADMINS)
def end_maintenance(context: Context, maintenance_id: int, version: Version = None) -> Maintenance:
    """End maintenance now, or call it off if it has not begun."""
    return context.calendar.maintenance.end(context.user, maintenance_id, version=version)
