"""Putting an admin's own nodes, such as a cluster's, on a server's calendar."""

from collections.abc import Sequence
from dataclasses import replace

from hive.core import Node, block, fold_names, load_inventory
from hive.reserve.client.http.calendar import HttpCalendar
from hive.reserve.domain.validation import host_of, is_loopback
from hive.reserve.watcher import keys


def in_reach_of(url: str, node: Node) -> bool:
    """A sandbox listens on loopback, where only a server on this machine finds it."""
    is_here = is_loopback(node.address or node.name) and not node.jump
    return not node.local and (not is_here or is_loopback(host_of(url)))


def register(calendar: HttpCalendar, user: str, nodes: Sequence[Node]) -> dict[Node, str | None]:
    """Gives the error of each node."""
    shut = install_server_key(calendar, user, nodes)
    errors = shut | add_to_server(calendar, user, [node for node in nodes if node not in shut])
    return {node: errors.get(node) for node in nodes}


def install_server_key(calendar: HttpCalendar, user: str, nodes: Sequence[Node]) -> dict[Node, str]:
    """Add the server's key under each node's own login. Gives the errors."""
    key, jumps = calendar.watcher.public_key(user), {node.jump for node in load_inventory()}
    errors: dict[Node, str | None] = {}
    for is_jump in (True, False):  # Some clusters are reached only through their first node.
        some = [_as_told(node, user) for node in nodes if (node.name in jumps) == is_jump]
        errors |= block(keys.run_on_each(some, None, keys.installing(key, forwarding=is_jump)))
    return {node: error for node in nodes if (error := errors[_as_told(node, user)])}


def add_to_server(calendar: HttpCalendar, user: str, nodes: Sequence[Node]) -> dict[Node, str]:
    """Gives the errors of those that the server now has, and cannot read."""
    if not nodes:
        return {}
    listed = {node.id for node in calendar.nodes.refresh(user)}
    calendar.nodes.register(add=[_as_told(node, user) for node in nodes])
    calendar.nodes.refresh(user)
    # Of the others, the watcher has readings from before they were started again.
    return _unread(calendar, user, [node for node in nodes if node.id not in listed])


def retire(calendar: HttpCalendar, user: str, nodes: Sequence[Node]) -> None:
    """Their bookings end, and their history stays."""
    calendar.nodes.register(retire=nodes)
    calendar.nodes.refresh(user)


def _as_told(node: Node, user: str) -> Node:
    """Without a login, each side would fill in its own. A cluster has no accounts for members."""
    is_shared = node.shared_login or bool(node.cluster)
    return replace(node, user=node.user or user, shared_login=is_shared)


def _unread(calendar: HttpCalendar, user: str, nodes: Sequence[Node]) -> dict[Node, str]:
    """A firewall that lets me in may well keep the server out."""
    names = fold_names(node.name for node in nodes)
    unread = calendar.nodes.overview(user, on=[names]).unread if nodes else {}
    return {
        node: f"The server has {node.name}, but cannot read it. {unread[node.name]}"
        + (" On EC2, the spec's `ssh_from` must include the server." if node.cluster else "")
        for node in nodes
        if node.name in unread
    }
