"""The nodes on which owning a Unix account counts as proof of who someone is."""

from hive.core import InputError, Node, RefusedError
from hive.reserve.server.visits import AppState
from hive.reserve.watcher.access import node_ids
from hive.reserve.wiring import current_user


def proving_nodes(site: AppState) -> list[Node]:
    """Not where a login is shared, which mostly comes with sudo."""
    inventory, settings = site.calendar.inventory(current_user()), site.settings
    chosen = node_ids(settings.serve.sign_up, inventory)
    chosen -= node_ids(settings.access.shared_login, inventory)
    return [node for node in inventory if node.id in chosen and not node.shared_login]


def require_sign_up(site: AppState) -> list[Node]:
    if not (nodes := proving_nodes(site)):
        raise RefusedError("This server has no sign-up.", remedy="Ask an admin for an invitation.")
    return nodes


def proving_node(site: AppState, name: str | None) -> Node:
    """The error names no node, since anyone may ask."""
    nodes = require_sign_up(site)
    if not name and len(nodes) == 1:
        return nodes[0]
    wanted = (name or "").strip().lower()
    for node in nodes:
        if wanted in (node.name.lower(), (node.address or node.name).lower()):
            return node
    raise InputError(
        f"No node named {wanted[:80]!r} takes sign-ups." if wanted else "The node is missing.",
        remedy="Name the one on which you ran the command, as the team's inventory does.",
    )


def is_the_servers(site: AppState, name: str) -> bool:
    """Whoever had such a name could run jobs under the server's own login."""
    own = current_user()
    return name == own or any(node.user == name for node in site.calendar.inventory(own))
