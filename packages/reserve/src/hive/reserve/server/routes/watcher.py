"""The watcher, what it may do for a user, and the notices that it sends."""

from hive.reserve.api import requests
from hive.reserve.api.responses import Page, WatcherKey
from hive.reserve.domain.notices import Posted
from hive.reserve.domain.watcher import Permit, Watcher
from hive.reserve.server.gate import ADMINS, MEMBERS, gated_router
from hive.reserve.server.paging import Paged, whole
from hive.reserve.server.visits import Here

router = gated_router("Watcher")


@router.get("/watcher", openapi_extra=MEMBERS)
def get_watcher(visit: Here) -> Watcher | None:
    """Null if none is running."""
    return visit.calendar.watching.watcher(visit.user)


@router.get("/watcher/key", openapi_extra=MEMBERS)
def get_watcher_key(visit: Here) -> WatcherKey:
    """What users authorise, so that it can start their jobs."""
    return WatcherKey(public_key=visit.calendar.watching.public_key(visit.user))


@router.post("/permits/check", openapi_extra=MEMBERS)
def check_permits(visit: Here, body: requests.PermitCheck) -> Page[Permit]:
    """Whether the watcher can act as you on these nodes. Those that give no answer are left out."""
    known = filter(visit.calendar.inventory(visit.user).by_id, dict.fromkeys(body.nodes))
    watching = visit.calendar.watching
    return whole(watching.permits(visit.user, list(known), of=body.of, anew=body.anew))


@router.get("/notices", openapi_extra=MEMBERS)
def list_notices(visit: Here, pager: Paged, everyone: bool = False) -> Page[Posted]:
    """Yours, newest first. `everyone` is for admins."""
    found = visit.calendar.watching.notices(
        visit.user, everyone=everyone, before=pager.cursor, limit=pager.wanted
    )
    return pager.cut(found[::-1])


@router.post("/notices/test", status_code=204, openapi_extra=ADMINS)
def send_test_notice(visit: Here) -> None:
    """By mail to the admins, and to the webhooks."""
    visit.calendar.watching.send_test(visit.user)
