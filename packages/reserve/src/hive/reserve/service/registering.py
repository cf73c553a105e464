"""Nodes that an admin puts in a server's inventory from another machine, such as a cluster's."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from hive.core import HiveError, InputError, Inventory, Node
from hive.reserve.roster import registered_file, registered_nodes, vetted, write_roster
from hive.reserve.service import changing
from hive.reserve.service.permissions import require_admin
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction

MOST_REGISTERED = 5000

_RELOADED_WITHIN_S = 3.0


def register(
    uow: UnitOfWork, user: str, add: Sequence[Node], retire: Collection[str], *, key: Path
) -> None:
    """The server logs in with `key`. A node replaces a registered one of its id or its name.

    The bookings of a retired id end, and its history stays. Repeating a call is harmless.
    """
    new = [vetted(node) for node in add]
    ids, names = {node.id for node in new}, {node.name for node in new}
    if not len(new) == len(ids) == len(names) or not ids.isdisjoint(retire):
        raise InputError("A node's name or id is given twice.")
    with uow.changing() as tx:  # Its lock keeps other writers from the file too.
        require_admin(tx, user, "change the server's nodes")
        _spare_own_nodes(uow.fleet.inventory(), new, retire)
        before = tx.registry.roster()
        gone = frozenset({*retire, *(node.id for node in before if node.name in names)} - ids)
        after = list(
            ({n.id: n for n in before if n.id not in gone} | {n.id: n for n in new}).values()
        )
        if len(after) > MOST_REGISTERED:
            raise InputError(f"That is more than the limit of {MOST_REGISTERED:,} nodes.")
        added = {node.id: node.name for node in new if node not in before}
        changing.change_nodes(tx, user, added, gone, for_all=True)
        if after != before:
            tx.registry.save_roster(after)
        _publish(tx, key)
    _wait_for_inventory(uow, new, gone)


def publish(uow: UnitOfWork, *, key: Path) -> None:
    """The inventory reads a file, which a restore or another server leaves behind the calendar."""
    with uow.reading() as tx:
        if _is_published(_for_inventory(tx, key)):
            return
    with uow.changing() as tx:
        _publish(tx, key)


def _publish(tx: Transaction, key: Path) -> None:
    if not _is_published(nodes := _for_inventory(tx, key)):
        write_roster(registered_file(), nodes)


def _for_inventory(tx: Transaction, key: Path) -> list[Node]:
    return [replace(node, key=str(key), secondhand=True) for node in tx.registry.roster()]


def _is_published(nodes: list[Node]) -> bool:
    try:
        return registered_nodes() == nodes
    except HiveError:
        return False


def _spare_own_nodes(inventory: Inventory, new: Sequence[Node], retire: Collection[str]) -> None:
    """A cluster that was launched under the server's own account is told of in this way too."""
    own = Inventory(node for node in inventory if not node.secondhand)
    for node in new:
        if own.get(node.name) != own.by_id(node.id):
            raise InputError(
                f"The server has another node that is called {node.name}, or has its id.",
                remedy="Give yours another name.",
            )
    for node in filter(None, map(own.by_id, retire)):
        if not node.cluster:
            raise InputError(
                f"{node.name} is in the server's own config.",
                remedy="Run `hive nodes remove` under its account, with HIVE_RESERVE__SERVER=none.",
            )


def _wait_for_inventory(uow: UnitOfWork, new: Sequence[Node], gone: Collection[str]) -> None:
    """A server keeps its inventory for a moment, and the caller's next request should see this."""

    facts = attrgetter("address", "expires_at")

    def is_current(inventory: Inventory) -> bool:
        told = {node.id: node for node in inventory if node.secondhand}
        return told.keys().isdisjoint(gone) and all(
            inventory.by_id(node.id) and facts(told.get(node.id, node)) == facts(node)
            for node in new
        )

    deadline = time.monotonic() + _RELOADED_WITHIN_S
    while not is_current(uow.fleet.inventory()) and time.monotonic() < deadline:
        time.sleep(0.1)
