"""Nodes, their GPUs and their readings."""

import re
from datetime import datetime

from hive.core import Node
from hive.reserve.api.responses import NodeDocument, OverviewDocument, Page
from hive.reserve.domain.history import Sample
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import Overview
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.watcher import NodeState
from hive.reserve.server.gate import MEMBERS, gated_router
from hive.reserve.server.paging import Paged, whole
from hive.reserve.server.visits import Here, Selectors, check_selectors

router = gated_router("Nodes")

_LOGIN_OF_HOP = re.compile(r"[^,/]*@")


@router.get("/nodes", openapi_extra=MEMBERS)
def list_nodes(visit: Here, pager: Paged, retired: bool = False) -> Page[NodeDocument]:
    """The server's inventory. `retired` adds the nodes that only the calendar's history has."""
    inventory = visit.calendar.inventory(visit.user)
    known = visit.calendar.nodes(visit.user) if retired else {}
    gone = [
        NodeDocument(id=node_id, name=name, retired=True)
        for node_id, name in sorted(known.items())
        if not inventory.by_id(node_id)
    ]
    return pager.by_place([*map(_document, inventory), *gone])


@router.get("/nodes/{node:path}/history", openapi_extra=MEMBERS)
def get_history(
    visit: Here, node: str, start: datetime, end: datetime | None = None, points: int = 200
) -> Page[Sample]:
    """Up to so many samples of the node with this id or name. Gaps in watching have none."""
    watching = visit.calendar.watching
    return whole(watching.history(visit.user, node, start=start, end=end, points=points))


@router.get("/readings", openapi_extra=MEMBERS)
def list_readings(visit: Here, pager: Paged, on: Selectors = ()) -> Page[NodeState]:
    """The latest of each node. Only admins see the arguments of others' programs."""
    check_selectors(on)
    return pager.by_place(visit.calendar.watching.readings(visit.user, on=on))


@router.get("/gpus", openapi_extra=MEMBERS)
def list_gpus(visit: Here, pager: Paged) -> Page[Gpu]:
    """Those that the calendar has seen, by node and number."""
    return pager.by_place(visit.calendar.gpus(visit.user))


@router.get("/availability", response_model=OverviewDocument, openapi_extra=MEMBERS)
def get_availability(visit: Here, on: Selectors = (), exclude: Selectors = ()) -> Overview:
    """How each GPU stands now, for you."""
    check_selectors(on, exclude)
    return visit.calendar.overview(visit.user, on=on, exclude=exclude)


@router.get("/hardware", openapi_extra=MEMBERS)
def resolve_hardware(
    visit: Here, on: Selectors, exclude: Selectors = (), quick: bool = False
) -> Hardware:
    """What selectors mean now, as the ids that grants and maintenance take.

    `quick` reads only the nodes whose devices are named.
    """
    check_selectors(on, exclude)
    return visit.calendar.hardware(visit.user, on, exclude, quick=quick)


def _document(node: Node) -> NodeDocument:
    own = {
        "user": node.user if node.shared_login else None,
        "jump": node.jump and _LOGIN_OF_HOP.sub("", node.jump),
        "on_server": node.local,
    }
    return NodeDocument.model_validate(node).model_copy(update=own)
