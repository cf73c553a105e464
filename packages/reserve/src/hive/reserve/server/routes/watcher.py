"""The watcher, what it may do for a user, and the notices that it sends."""

from hive.reserve.api import requests
from hive.reserve.api.responses import Page, WatcherKey
from hive.reserve.domain.notices import StoredNotice
from hive.reserve.domain.watcher import Permit, Watcher
from hive.reserve.server.auth import ADMINS, MEMBERS, authorized_router
from hive.reserve.server.context import Context
from hive.reserve.server.pagination import Paged, whole

router = authorized_router("Watcher")


@router.get("/watcher", openapi_extra=MEMBERS)
def get_watcher(context: Context) -> Watcher | None:
    """Null if none is running."""
    return context.calendar.watcher.get(context.user)


@router.get("/watcher/key", openapi_extra=MEMBERS)
def get_watcher_key(context: Context) -> WatcherKey:
    """What users authorise, so that it can start their jobs."""
    return WatcherKey(public_key=context.calendar.watcher.public_key(context.user))


@router.post("/permits/check", openapi_extra=MEMBERS)
def check_permits(context: Context, body: requests.PermitCheck) -> Page[Permit]:
    """Whether the watcher can act as you on these nodes. Those that give no answer are left out."""
    known = filter(context.calendar.nodes.inventory(context.user).by_id, dict.fromkeys(body.nodes))
    return whole(
        context.calendar.watcher.permits(context.user, list(known), of=body.of, anew=body.anew)
    )


@router.get("/notices", openapi_extra=MEMBERS)
def list_notices(context: Context, pager: Paged, everyone: bool = False) -> Page[StoredNotice]:
    """Yours, newest first. `everyone` is for admins."""
    found = context.calendar.notices.list(
        context.user, everyone=everyone, before=pager.cursor, limit=pager.wanted
    )
    return pager.cut(found[::-1])


@router.post("/notices/test", status_code=204, openapi_extra=ADMINS)
def send_test_notice(context: Context) -> None:
    """By mail to the admins, and to the webhooks."""
    context.calendar.notices.send_test(context.user)
