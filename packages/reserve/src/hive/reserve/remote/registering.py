"""Putting an admin's own nodes, such as a cluster's, on a server's calendar."""

from collections.abc import Sequence
from dataclasses import replace

from hive.core import Node, block, fold_names
from hive.reserve.domain.addresses import host_of, is_loopback
from hive.reserve.monitor import keys
from hive.reserve.remote.calendar import RemoteCalendar


def in_reach_of(url: str, node: Node) -> bool:
    """A sandbox listens on loopback, where only a server on this machine finds it."""
    is_here = is_loopback(node.address or node.name) and not node.jump
    return not node.local and (not is_here or is_loopback(host_of(url)))


def register(calendar: RemoteCalendar, user: str, nodes: Sequence[Node]) -> dict[Node, str | None]:
    """Let the server's key in under each node's own login. Gives the error of each node."""
    key = calendar.watching.public_key(user)
    # Otherwise each side would fill in a login of its own.
    nodes = [replace(node, user=node.user or user) for node in nodes]
    errors = block(keys.run_on_each(nodes, None, keys.installing(key)))
    if open_to_it := [node for node in nodes if not errors[node]]:
        listed = {node.id for node in calendar.roster.refresh(user)}
        calendar.roster.change(add=open_to_it)
        calendar.roster.refresh(user)
        # Of the others, the watcher has readings from before they were started again.
        errors |= _unread(calendar, user, [node for node in open_to_it if node.id not in listed])
    return errors


def _unread(calendar: RemoteCalendar, user: str, nodes: Sequence[Node]) -> dict[Node, str]:
    """A firewall that lets me in may well keep the server out."""
    names = fold_names(node.name for node in nodes)
    unread = calendar.overview(user, on=[names]).unread if nodes else {}
    return {
        node: f"The server has {node.name}, but cannot read it. {unread[node.name]}"
        for node in nodes
        if node.name in unread
    }


def retire(calendar: RemoteCalendar, user: str, nodes: Sequence[Node]) -> None:
    """Their bookings end, and their history stays."""
    calendar.roster.change(retire=nodes)
    calendar.roster.refresh(user)
