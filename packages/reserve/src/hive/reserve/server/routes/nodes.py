"""The routes for nodes, GPUs and readings, and for registering nodes."""

import re
from datetime import datetime

from hive.core import Node
from hive.reserve.api import requests
from hive.reserve.api.documents.bookings import (
    GpuDocument,
    OverviewDocument,
    gpu_document,
    overview_document,
)
from hive.reserve.api.responses import NodeDocument, Page
from hive.reserve.domain.history import Sample
from hive.reserve.domain.requests import CalendarName
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.watcher import NodeState
from hive.reserve.server.auth import ADMINS, MEMBERS, MIN_CLIENT, authorized_router
from hive.reserve.server.context import Context, Paged, Selectors, check_selectors, single_page

router = authorized_router("Nodes")

_LOGIN_OF_HOP = re.compile(r"[^,/]*@")


@router.get("/nodes", openapi_extra=MEMBERS)
def list_nodes(context: Context, pager: Paged, retired: bool = False) -> Page[NodeDocument]:
    """List the nodes in the server's inventory.

    `retired` adds the nodes that are only in the calendar's history.
    """
    inventory = context.calendar.nodes.inventory(context.user)
    known = context.calendar.nodes.names(context.user) if retired else {}
    gone = [
        NodeDocument(id=node_id, name=name, retired=True)
        for node_id, name in sorted(known.items())
        if not inventory.by_id(node_id)
    ]
    return pager.by_position([*map(_document, inventory), *gone])


@router.get("/nodes/{node:path}/history", openapi_extra=MEMBERS)
def get_history(
    context: Context, node: str, start: datetime, end: datetime | None = None, points: int = 200
) -> Page[Sample]:
    """Get up to `points` samples of the node with this id or name.

    There are no samples for the times when no watcher ran.
    """
    return single_page(
        context.calendar.nodes.history(context.user, node, start=start, end=end, points=points)
    )


@router.get("/readings", openapi_extra=MEMBERS)
def list_readings(context: Context, pager: Paged, on: Selectors = ()) -> Page[NodeState]:
    """List the latest reading of each node.

    Only admins see the arguments of other users' programs.
    """
    check_selectors(on)
    return pager.by_position(context.calendar.nodes.readings(context.user, on=on))


@router.get("/gpus", openapi_extra=MEMBERS)
def list_gpus(context: Context, pager: Paged) -> Page[GpuDocument]:
    """List the GPUs that the calendar has seen, by node and number."""
    return pager.by_position(list(map(gpu_document, context.calendar.nodes.gpus(context.user))))


@router.get("/availability", openapi_extra=MEMBERS | {MIN_CLIENT: 2})
def get_availability(
    context: Context, on: Selectors = (), exclude: Selectors = ()
) -> OverviewDocument:
    """Get the current state of each GPU, together with your bookings."""
    check_selectors(on, exclude)
    overview = context.calendar.nodes.overview(context.user, on=on, exclude=exclude)
    return overview_document(overview, CalendarName(location=context.base_url, private=False))


@router.get("/hardware", openapi_extra=MEMBERS)
def resolve_hardware(
    context: Context, on: Selectors, exclude: Selectors = (), quick: bool = False
) -> Hardware:
    """Resolve selectors to the ids that grants and maintenance take.

    With `quick`, only the nodes whose devices are named are probed.
    """
    check_selectors(on, exclude)
    return context.calendar.nodes.hardware(context.user, on, exclude, quick=quick)


def _document(node: Node) -> NodeDocument:
    own = {
        "user": node.user if node.shared_login else None,
        "jump": node.jump and _LOGIN_OF_HOP.sub("", node.jump),
        "on_server": node.local,
    }
    return NodeDocument.model_validate(node).model_copy(update=own)


@router.patch("/nodes", status_code=204, openapi_extra=ADMINS)
def change_nodes(context: Context, body: requests.NodeChanges) -> None:
    """Register nodes with the server, or retire them."""
    context.calendar.nodes.register(
        context.user,
        [Node(**dict(node)) for node in body.add],
        body.retire,
        key=context.app_state.settings.access.key_file,
    )
