"""The routes for the watcher, for what it may do for a user, and for its notices."""

from hive.reserve.api import requests
from hive.reserve.api.documents.reports import NoticeDocument, notice_document
from hive.reserve.api.responses import Page, WatcherKey
from hive.reserve.domain.watcher import Permit, Watcher
from hive.reserve.server.auth import ADMINS, MEMBERS, MIN_CLIENT, authorized_router
from hive.reserve.server.context import Context, Paged, single_page

router = authorized_router("Watcher")


@router.get("/watcher", openapi_extra=MEMBERS)
def get_watcher(context: Context) -> Watcher | None:
    """Get the watcher that is running, or null if there is none."""
    return context.calendar.watcher.get(context.user)


@router.get("/watcher/key", openapi_extra=MEMBERS)
def get_watcher_key(context: Context) -> WatcherKey:
    """Get the SSH key that users authorise, so that the watcher can start their jobs."""
    return WatcherKey(public_key=context.calendar.watcher.public_key(context.user))


@router.post("/permits/check", openapi_extra=MEMBERS)
def check_permits(context: Context, body: requests.PermitCheck) -> Page[Permit]:
    """Check whether the watcher can act as you on these nodes.

    Nodes that do not answer are left out.
    """
    known = filter(context.calendar.nodes.inventory(context.user).by_id, dict.fromkeys(body.nodes))
    return single_page(
        context.calendar.watcher.permits(context.user, list(known), of=body.of, anew=body.anew)
    )


@router.get("/notices", openapi_extra=MEMBERS | {MIN_CLIENT: 2})
def list_notices(context: Context, pager: Paged, everyone: bool = False) -> Page[NoticeDocument]:
    """List your notices, newest first.

    An admin can list all users' notices with `everyone`.
    """
    notices = context.calendar.notices.list(
        context.user, everyone=everyone, before=pager.cursor, limit=pager.wanted
    )
    return pager.cut(notices[::-1], notice_document)


@router.post("/notices/test", status_code=204, openapi_extra=ADMINS)
def send_test_notice(context: Context) -> None:
    """Send a test notice to the admins by mail, and to the webhooks."""
    context.calendar.notices.send_test(context.user)
