"""The routes for maintenance."""

from hive.reserve.api import requests
from hive.reserve.api.responses import BlockageDocument, Page
from hive.reserve.domain.requests import MaintenanceImpact
from hive.reserve.domain.rules import Maintenance
from hive.reserve.server.auth import ADMINS, MEMBERS, authorized_router
from hive.reserve.server.context import Context, Key, Version
from hive.reserve.server.pagination import Paged

router = authorized_router("Maintenance")


@router.get("/maintenance", openapi_extra=MEMBERS)
def list_maintenance(context: Context, pager: Paged) -> Page[BlockageDocument]:
    """Current and coming, by their start."""
    return pager.by_place(context.calendar.maintenance.list(context.user))


@router.post("/maintenance", response_model=BlockageDocument, openapi_extra=ADMINS)
def add_maintenance(
    context: Context, body: requests.NewMaintenance, key: Key = None, dry_run: bool = False
) -> MaintenanceImpact:
    return context.calendar.maintenance.create(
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


@router.delete("/maintenance/{maintenance_id}", openapi_extra=ADMINS)
def end_maintenance(context: Context, maintenance_id: int, version: Version = None) -> Maintenance:
    return context.calendar.maintenance.end(context.user, maintenance_id, version=version)
