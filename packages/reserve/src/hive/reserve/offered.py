"""The nodes that reserve adds to the inventory. Every command asks, so this only reads files."""

from collections.abc import Iterable

from hive.core import Node
from hive.reserve.client.logins import logins_file
from hive.reserve.roster import registered_nodes


def offered_nodes() -> list[Node]:
    """For a member, their server's. For a server, those that admins have registered with it."""
    if not logins_file().exists():
        return registered_nodes()
    from hive.reserve.wiring import server_in_use

    return _servers_nodes(url) if (url := server_in_use()) else registered_nodes()


def listed_by(url: str, nodes: Iterable[Node]) -> list[Node]:
    """Going by the cache, so that a server that is down delays no other node's teardown."""
    listed = {node.id for node in _servers_nodes(url)}
    return [node for node in nodes if node.id in listed]


def _servers_nodes(url: str) -> list[Node]:
    from hive.reserve.client.node_cache import cached_nodes
    from hive.reserve.wiring import current_user

    return cached_nodes(url, current_user())
