"""Registers an admin's own nodes, such as a cluster's, with a server."""

from collections.abc import Sequence
from dataclasses import replace

from hive.core import Node, block, fold_names, load_inventory
from hive.reserve.client.http.calendar import HttpCalendar
from hive.reserve.domain.validation import host_of, is_loopback
from hive.reserve.watcher import keys


def in_reach_of(url: str, node: Node) -> bool:
    """Return whether the server could reach the node.

    A sandbox listens on loopback, which only a server on this machine can reach.
    """
    is_here = is_loopback(node.address or node.name) and not node.jump
    return not node.local and (not is_here or is_loopback(host_of(url)))


def register(calendar: HttpCalendar, user: str, nodes: Sequence[Node]) -> dict[Node, str | None]:
    """Authorize the server's key on the nodes, register them, and return each one's error."""
    key_errors = install_server_key(calendar, user, nodes)
    errors = key_errors | add_to_server(
        calendar, user, [node for node in nodes if node not in key_errors]
    )
    return {node: errors.get(node) for node in nodes}


def install_server_key(calendar: HttpCalendar, user: str, nodes: Sequence[Node]) -> dict[Node, str]:
    """Authorize the server's key for each node's own login, and return the errors by node."""
    key, jumps = calendar.watcher.public_key(user), {node.jump for node in load_inventory()}
    errors: dict[Node, str | None] = {}
    for is_jump in (True, False):  # Some clusters are reached only through their first node.
        batch = [_for_server(node, user) for node in nodes if (node.name in jumps) == is_jump]
        errors |= block(keys.run_on_each(batch, None, keys.install_script(key, forwarding=is_jump)))
    return {node: error for node in nodes if (error := errors[_for_server(node, user)])}


def add_to_server(calendar: HttpCalendar, user: str, nodes: Sequence[Node]) -> dict[Node, str]:
    """Register the nodes, and return the errors of the new ones that the server cannot read."""
    if not nodes:
        return {}
    listed = {node.id for node in calendar.nodes.refresh(user)}
    calendar.nodes.register(add=[_for_server(node, user) for node in nodes])
    calendar.nodes.refresh(user)
    # Only new nodes are checked. For the others, the readings may predate their restart.
    return _read_errors(calendar, user, [node for node in nodes if node.id not in listed])


def retire(calendar: HttpCalendar, user: str, nodes: Sequence[Node]) -> None:
    """Remove nodes from the server. Their bookings end, and their history is kept."""
    calendar.nodes.register(retire=nodes)
    calendar.nodes.refresh(user)


def _for_server(node: Node, user: str) -> Node:
    """Return the node as it is described to the server.

    Its login is made explicit, or each side would fill in its own. A cluster's login is shared,
    since a cluster has no accounts for members.
    """
    is_shared = node.shared_login or bool(node.cluster)
    return replace(node, user=node.user or user, shared_login=is_shared)


def _read_errors(calendar: HttpCalendar, user: str, nodes: Sequence[Node]) -> dict[Node, str]:
    """Return the errors of the nodes that the server cannot read, as when a firewall blocks it."""
    names = fold_names(node.name for node in nodes)
    unread = calendar.nodes.overview(user, on=[names]).unread if nodes else {}
    return {
        node: f"The server has {node.name}, but cannot read it. {unread[node.name]}"
        + (" On EC2, the spec's `ssh_from` must include the server." if node.cluster else "")
        for node in nodes
        if node.name in unread
    }
