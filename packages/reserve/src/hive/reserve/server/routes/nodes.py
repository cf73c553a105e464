"""The routes for nodes, GPUs and readings, and for registering nodes."""

import re
from datetime import datetime

from pydantic import AwareDatetime, BaseModel, Field

from hive.core import Node
from hive.reserve.api.responses import NodeDocument, OverviewDocument, Page
from hive.reserve.domain.history import Sample
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import Overview
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.watcher import NodeState
from hive.reserve.server.auth import ADMINS, MEMBERS, authorized_router
from hive.reserve.server.context import Context, Selectors, check_selectors
from hive.reserve.server.pagination import Paged, whole

router = authorized_router("Nodes")

_LOGIN_OF_HOP = re.compile(r"[^,/]*@")


@router.get("/nodes", openapi_extra=MEMBERS)
def list_nodes(context: Context, pager: Paged, retired: bool = False) -> Page[NodeDocument]:
    """The server's inventory. `retired` adds the nodes that only the calendar's history has."""
    inventory = context.calendar.nodes.inventory(context.user)
    known = context.calendar.nodes.names(context.user) if retired else {}
    gone = [
        NodeDocument(id=node_id, name=name, retired=True)
        for node_id, name in sorted(known.items())
        if not inventory.by_id(node_id)
    ]
    return pager.by_place([*map(_document, inventory), *gone])


@router.get("/nodes/{node:path}/history", openapi_extra=MEMBERS)
def get_history(
    context: Context, node: str, start: datetime, end: datetime | None = None, points: int = 200
) -> Page[Sample]:
    """Up to so many samples of the node with this id or name. Gaps in watching have none."""
    return whole(
        context.calendar.nodes.history(context.user, node, start=start, end=end, points=points)
    )


@router.get("/readings", openapi_extra=MEMBERS)
def list_readings(context: Context, pager: Paged, on: Selectors = ()) -> Page[NodeState]:
    """The latest of each node. Only admins see the arguments of others' programs."""
    check_selectors(on)
    return pager.by_place(context.calendar.nodes.readings(context.user, on=on))


@router.get("/gpus", openapi_extra=MEMBERS)
def list_gpus(context: Context, pager: Paged) -> Page[Gpu]:
    """Those that the calendar has seen, by node and number."""
    return pager.by_place(context.calendar.nodes.gpus(context.user))


@router.get("/availability", response_model=OverviewDocument, openapi_extra=MEMBERS)
def get_availability(context: Context, on: Selectors = (), exclude: Selectors = ()) -> Overview:
    """How each GPU stands now, for you."""
    check_selectors(on, exclude)
    return context.calendar.nodes.overview(context.user, on=on, exclude=exclude)


@router.get("/hardware", openapi_extra=MEMBERS)
def resolve_hardware(
    context: Context, on: Selectors, exclude: Selectors = (), quick: bool = False
) -> Hardware:
    """What selectors mean now, as the ids that grants and maintenance take.

    `quick` reads only the nodes whose devices are named.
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


class NewNode(BaseModel, extra="forbid", use_attribute_docstrings=True):
    name: str
    id: str
    """What history keys on, such as the cloud's id."""
    user: str
    """The login whose authorized_keys has the watcher's key."""
    address: str | None = None
    port: int | None = None
    jump: str | None = None
    host_key: str | None = None
    peer_address: str | None = None
    labels: tuple[str, ...] = ()
    cluster: str | None = None
    rank: int | None = Field(None, ge=0, lt=2**31)
    state: str | None = None
    expires_at: AwareDatetime | None = None
    hourly_price: float | None = None
    shared_login: bool = False


class NodeChanges(BaseModel, extra="forbid", use_attribute_docstrings=True):
    add: list[NewNode] = []
    """Each replaces a registered node of its id or its name."""
    retire: list[str] = []
    """Ids. Their bookings end, and their history stays."""


@router.patch("/nodes", status_code=204, openapi_extra=ADMINS)
def change_nodes(context: Context, body: NodeChanges) -> None:
    """Register nodes with the server, or retire them."""
    context.calendar.nodes.register(
        context.user,
        [Node(**dict(node)) for node in body.add],
        body.retire,
        key=context.app_state.settings.access.key_file,
    )
