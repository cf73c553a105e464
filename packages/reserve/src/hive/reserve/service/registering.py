"""Nodes that an admin puts in a server's inventory from another machine, such as a cluster's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hive.core import InputError, Node
from hive.reserve.roster import registered_file, registered_nodes, vetted, write_roster
from hive.reserve.service import changing
from hive.reserve.service.desk import Desk
from hive.reserve.service.errors import NotFoundError
from hive.reserve.service.permissions import require_admin

MOST_REGISTERED = 5000

_DEED = "change the server's nodes"


class Registering:
    """The file is written within the transaction, whose lock keeps other writers out."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    def register(self, user: str, nodes: Sequence[Node], *, key: Path) -> None:
        """They are logged in to with `key`. Each replaces a registered one of its id or name."""
        new = [replace(vetted(node), key=str(key), secondhand=True) for node in nodes]
        ids, names = {node.id for node in new}, {node.name for node in new}
        if not len(new) == len(ids) == len(names):
            raise InputError("Two of these nodes have the same name or id.")
        with self._desk.changing() as tx:
            require_admin(tx, user, _DEED)
            self._refuse_namesakes(new)
            before = registered_nodes()
            kept = [node for node in before if node.id not in ids and node.name not in names]
            if len(kept) + len(new) > MOST_REGISTERED:
                raise InputError(f"That is more than the limit of {MOST_REGISTERED:,} nodes.")
            replaced = frozenset(node.id for node in before if node.name in names) - ids
            added = {node.id: node.name for node in new}
            changing.change_nodes(tx, user, added, replaced, for_all=True)
            write_roster(registered_file(), [*kept, *new], durable=True)

    def retire(self, user: str, node_id: str) -> None:
        """Its bookings end, and its history stays. Retiring it twice is harmless."""
        with self._desk.changing() as tx:
            require_admin(tx, user, _DEED)
            if (node := self._desk.fleet.inventory().by_id(node_id)) and not (
                node.secondhand or node.cluster
            ):
                raise InputError(
                    f"{node.name} is in the server's own config.",
                    remedy=f"Run `hive nodes remove {node.name}` under the server's account.",
                )
            if node_id not in tx.registry.catalog().nodes:
                raise NotFoundError(f"The calendar knows no node '{node_id[:80]}'.")
            changing.change_nodes(tx, user, {}, frozenset([node_id]), for_all=True)
            if (kept := [n for n in registered_nodes() if n.id != node_id]) != registered_nodes():
                write_roster(registered_file(), kept, durable=True)

    def _refuse_namesakes(self, new: Sequence[Node]) -> None:
        own = [node for node in self._desk.fleet.inventory() if not node.secondhand]
        names, ids = {node.id: node.name for node in own}, {node.name: node.id for node in own}
        for node in new:
            if (ids.get(node.name, node.id), names.get(node.id, node.name)) != (node.id, node.name):
                raise InputError(
                    f"The server has another node that is called {node.name}, or has its id.",
                    remedy="Give yours another name.",
                )
