"""The requests to a server for its nodes and GPUs, and an admin's for registering nodes."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from datetime import datetime

from hive.core import HiveError, InputError, Node
from hive.reserve.api.documents.bookings import OverviewDocument, read_overview
from hive.reserve.api.responses import NodeDocument
from hive.reserve.client.http.transport import Transport, for_server, segment
from hive.reserve.client.logins import keep_nodes
from hive.reserve.domain.history import Sample
from hive.reserve.domain.nodes import Gpu
from hive.reserve.domain.requests import Overview
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.validation import host_of, is_loopback
from hive.reserve.domain.watcher import NodeState
from hive.reserve.store.node_lists import validate_node

log = logging.getLogger("hive")


class HttpNodes:
    """Implements `api.protocol.Nodes` with requests to a server."""

    def __init__(self, server: Transport) -> None:
        self._server = server

    def overview(
        self, user: str, *, on: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> Overview:
        """Return the state of each selected GPU now, with the user's bookings."""
        document = self._server.get(
            OverviewDocument, "availability", on=for_server(on), exclude=for_server(exclude)
        )
        return read_overview(document)

    def hardware(
        self, user: str, on: Sequence[str], exclude: Sequence[str] = (), *, quick: bool = False
    ) -> Hardware:
        """Resolve selectors to ids. With `quick`, only nodes whose devices are named are probed."""
        return self._server.get(
            Hardware, "hardware", on=for_server(on), exclude=for_server(exclude), quick=quick
        )

    def gpus(self, user: str) -> list[Gpu]:
        """Return the GPUs that the calendar has seen, without probing any node."""
        return self._server.pages(Gpu, "gpus")

    def names(self, user: str) -> dict[str, str]:
        """Return the nodes' names by their ids, also of those that have never answered."""
        documents = self._server.pages(NodeDocument, "nodes", retired=True)
        return {node.id: node.name for node in documents}

    def readings(self, user: str, *, on: Sequence[str] = ()) -> list[NodeState]:
        """Return the watcher's latest reading of each node."""
        return self._server.pages(NodeState, "readings", on=for_server(on))

    def history(
        self,
        user: str,
        node: str,
        *,
        start: datetime,
        end: datetime | None = None,
        points: int = 200,
    ) -> list[Sample]:
        """Return up to `points` samples of the node with this id or name."""
        path = f"nodes/{segment(node)}/history"
        return self._server.items(Sample, "GET", path, start=start, end=end, points=points)

    def refresh(self, user: str) -> list[Node]:
        """Fetch the server's nodes, and cache them for the local inventory."""
        listed = self._server.pages(NodeDocument, "nodes")
        nodes = list(for_member(listed, user, host_of(self._server.url)))
        try:
            keep_nodes(self._server.url, nodes)
        except HiveError as error:  # Booking needs no inventory, so a full disk must not stop it.
            log.warning("The server's node list could not be cached. %s", error.message)
        return nodes

    def register(self, *, add: Sequence[Node] = (), retire: Sequence[Node] = ()) -> None:
        """Register nodes with the server, or retire them. Only an admin can."""
        added = [{name: getattr(node, name) for name in (*_SHARED_FIELDS, "user")} for node in add]
        self._server.send("PATCH", "nodes", {"add": added, "retire": [node.id for node in retire]})


_SHARED_FIELDS = [
    field.name
    for field in fields(Node)
    if field.name not in ("user", "key", "source", "local", "secondhand")
]


def for_member(listed: Iterable[NodeDocument], user: str, server: str) -> Iterator[Node]:
    """Yield the server's nodes as this user reaches them from this machine.

    An invalid node is left out with a warning.
    """
    for document in listed:
        login = document.user if document.shared_login and document.user else user
        try:
            node = validate_node(
                Node(**{name: getattr(document, name) for name in _SHARED_FIELDS}, user=login)
            )
        except InputError as error:
            log.warning("%s The server lists it, and it is left out.", error.message)
            continue
        yield replace(
            _as_seen_from_here(node, server, on_server=document.on_server), secondhand=True
        )


def _as_seen_from_here(node: Node, server: str, *, on_server: bool) -> Node:
    if node.jump:
        return node
    if on_server and server.partition(".")[0] == node.name:
        return replace(node, address=server)
    if is_loopback(node.address or node.name) and not is_loopback(server) and not node.host_key:
        return replace(node, address=None, port=None)  # From here, it would lead to this machine.
    return node
