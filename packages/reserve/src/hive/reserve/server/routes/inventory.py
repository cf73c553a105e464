"""Nodes that an admin registers from another machine."""

from pydantic import AwareDatetime, BaseModel, Field

from hive.core import Node
from hive.reserve.server.gate import ADMINS, gated_router
from hive.reserve.server.visits import Here

router = gated_router("Nodes")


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
def change_nodes(visit: Here, body: NodeChanges) -> None:
    """Register nodes with the server, or retire them."""
    visit.calendar.register(
        visit.user,
        [Node(**dict(node)) for node in body.add],
        body.retire,
        key=visit.site.settings.access.key_file,
    )
