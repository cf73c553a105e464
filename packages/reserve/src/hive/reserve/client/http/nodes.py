"""A server's inventory: learning it, and for an admin, adding to it."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace

from hive.core import HiveError, InputError, Node
from hive.reserve.api.responses import NodeDocument
from hive.reserve.client.http.transport import Transport
from hive.reserve.client.node_cache import keep_nodes
from hive.reserve.domain.urls import host_of, is_loopback
from hive.reserve.roster import vetted

log = logging.getLogger("hive")


class ServersNodes:
    def __init__(self, server: Transport) -> None:
        self._server = server

    def refresh(self, user: str) -> list[Node]:
        """Ask for them, and keep them for the inventory."""
        listed = self._server.pages(NodeDocument, "nodes")
        nodes = list(for_member(listed, user, host_of(self._server.url)))
        try:
            keep_nodes(self._server.url, nodes)
        except HiveError as error:  # Booking needs no inventory, so a full disk must not stop it.
            log.warning("The server's nodes are not kept. %s", error.message)
        return nodes

    def change(self, *, add: Sequence[Node] = (), retire: Sequence[Node] = ()) -> None:
        told = [{name: getattr(node, name) for name in (*_TOLD, "user")} for node in add]
        self._server.send("PATCH", "nodes", {"add": told, "retire": [node.id for node in retire]})


_TOLD = [
    field.name
    for field in fields(Node)
    if field.name not in ("user", "key", "source", "local", "secondhand")
]


def for_member(listed: Iterable[NodeDocument], user: str, server: str) -> Iterator[Node]:
    for one in listed:
        login = one.user if one.shared_login and one.user else user
        try:
            node = vetted(Node(**{name: getattr(one, name) for name in _TOLD}, user=login))
        except InputError as error:
            log.warning("%s The server lists it, and it is left out.", error.message)
            continue
        yield replace(_as_seen_from_here(node, server, on_server=one.on_server), secondhand=True)


def _as_seen_from_here(node: Node, server: str, *, on_server: bool) -> Node:
    if node.jump:
        return node
    if on_server and server.partition(".")[0] == node.name:
        return replace(node, address=server)
    if is_loopback(node.address or node.name) and not is_loopback(server) and not node.host_key:
        return replace(node, address=None, port=None)  # From here, it would lead to this machine.
    return node
