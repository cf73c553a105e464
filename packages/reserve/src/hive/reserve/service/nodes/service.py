"""The use cases for nodes and GPUs, and for the nodes that admins register with a server."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from operator import attrgetter
from pathlib import Path

from hive.core import (
    DeviceProcess,
    HiveError,
    InputError,
    Inventory,
    Node,
    NodeReading,
    Target,
    did_you_mean,
    fold_names,
)
from hive.reserve.domain.availability import assess
from hive.reserve.domain.errors import NotFoundError
from hive.reserve.domain.history import Sample, thinned
from hive.reserve.domain.jobs import stranded
from hive.reserve.domain.nodes import Gpu, matching
from hive.reserve.domain.requests import EditOptions, Overview
from hive.reserve.domain.rules import EVERYTHING, Hardware
from hive.reserve.domain.spans import NEVER, span, tick
from hive.reserve.domain.validation import check_count, check_period
from hive.reserve.domain.watcher import LatestReading, NodeState
from hive.reserve.service import permissions
from hive.reserve.service.bookings.changes import every_gpu, release_gpus
from hive.reserve.service.bookings.planner import first_holders
from hive.reserve.service.bookings.service import find_bookings
from hive.reserve.service.jobs import lifecycle
from hive.reserve.service.nodes.catalog import GpuSnapshot, sync_catalog
from hive.reserve.service.nodes.gpu_status import owner_of
from hive.reserve.service.permissions import require_admin
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction
from hive.reserve.store.node_lists import (
    registered_file,
    registered_nodes,
    validate_node,
    write_node_list,
)

MOST_REGISTERED = 5000

_RELOADED_WITHIN_S = 3.0


class NodeService:
    """Shows the nodes and their GPUs, and keeps the calendar in step with the inventory."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def overview(
        self, user: str, *, on: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> Overview:
        """Return the state of each selected GPU now, with the user's bookings."""
        with self._uow.read_with_gpus(self._uow.fleet.probe(on, exclude)) as (tx, gpu_snapshot):
            return _overview(tx, user, gpu_snapshot)

    def hardware(
        self, user: str, on: Sequence[str], exclude: Sequence[str] = (), *, quick: bool = False
    ) -> Hardware:
        """Resolve selectors to ids. With `quick`, only nodes whose devices are named are probed."""
        if [selector.strip() for selector in on] == ["all"] and not exclude:
            return EVERYTHING
        targets = self._uow.fleet.select(on, exclude)
        node_ids = {target.node.id for target in targets if target.devices or not quick}
        with self._uow.read_with_gpus(self._uow.fleet.probe_nodes(node_ids)) as (tx, _):
            return hardware_of(tx, targets)

    def sync(self, user: str, on: Sequence[str] = ()) -> None:
        """Probe nodes and store their GPUs. Bookings move to the GPUs that have replaced theirs."""
        probe_result = self._uow.fleet.probe(on)
        with self._uow.write() as tx:
            sync_catalog(tx, probe_result)

    def gpus(self, user: str) -> list[Gpu]:
        """Those that the calendar has seen. No node is read."""
        with self._uow.read() as tx:
            return list(tx.nodes.catalog().present)

    def names(self, user: str) -> dict[str, str]:
        """Names by id, also of those that have never answered."""
        with self._uow.read() as tx:
            return dict(tx.nodes.catalog().nodes)

    def inventory(self, user: str) -> Inventory:
        return self._uow.fleet.inventory()

    def update(self, user: str, *, added: Mapping[str, str], removed: frozenset[str]) -> None:
        """`added` has names by id. What the user may end on the `removed` ids ends now."""
        with self._uow.write() as tx:
            for_all = self._uow.database.backend.private or permissions.is_admin(tx, user)
            change_nodes(tx, user, added, removed, for_all=for_all)

    def readings(self, user: str, *, on: Sequence[str] = ()) -> list[NodeState]:
        """The watcher's last of each node. Only admins see the arguments of others' programs."""
        fleet = self._uow.fleet
        nodes = [target.node for target in fleet.select(on)] if on else fleet.inventory()
        names = {node.id: node.name for node in nodes}
        with self._uow.read() as tx:
            found, sees_all = tx.readings.latest(names), permissions.may_administer(tx, user)
        return [
            _state(
                node_id,
                name,
                found.get(node_id, LatestReading()),
                tx.now,
                None if sees_all else user,
            )
            for node_id, name in names.items()
        ]

    def history(
        self,
        user: str,
        node: str,
        *,
        start: datetime,
        end: datetime | None = None,
        points: int = 200,
    ) -> list[Sample]:
        """Up to so many samples of the node with this id or name. Gaps in watching have none."""
        check_period(start, end, "period")
        check_count(points, "points", most=MOST_POINTS)
        with self._uow.read() as tx:
            first, last = span(start, min(end or tx.now, tx.now))
            samples = tx.history.of(_node_id(tx, node), (first, last))
        return thinned(samples, max(math.ceil((last - first) / points), 1), first)

    def register(
        self, user: str, add: Sequence[Node], retire: Collection[str], *, key: Path
    ) -> None:
        """The server logs in with `key`. A node replaces a registered one of its id or its name.

        The bookings of a retired id end, and its history stays. Repeating a call is harmless.
        """
        new = [validate_node(node) for node in add]
        ids, names = {node.id for node in new}, {node.name for node in new}
        if not len(new) == len(ids) == len(names) or not ids.isdisjoint(retire):
            raise InputError("A node's name or id is given twice.")
        with self._uow.write() as tx:  # Its lock keeps other writers from the file too.
            require_admin(tx, user, "change the server's nodes")
            _spare_own_nodes(self._uow.fleet.inventory(), new, retire)
            before = tx.nodes.registered_nodes()
            gone = frozenset({*retire, *(node.id for node in before if node.name in names)} - ids)
            after = list(
                ({n.id: n for n in before if n.id not in gone} | {n.id: n for n in new}).values()
            )
            if len(after) > MOST_REGISTERED:
                raise InputError(f"That is more than the limit of {MOST_REGISTERED:,} nodes.")
            added = {node.id: node.name for node in new if node not in before}
            change_nodes(tx, user, added, gone, for_all=True)
            if after != before:
                tx.nodes.save_registered_nodes(after)
            _publish(tx, key)
        _wait_for_inventory(self._uow, new, gone)

    def publish_registered(self, *, key: Path) -> None:
        """Write the registered nodes to the file that this machine's inventory reads.

        A restore, or a change through another server, leaves that file out of date.
        """
        with self._uow.read() as tx:
            if _is_published(_for_inventory(tx, key)):
                return
        with self._uow.write() as tx:
            _publish(tx, key)


def _publish(tx: Transaction, key: Path) -> None:
    if not _is_published(nodes := _for_inventory(tx, key)):
        write_node_list(registered_file(), nodes)


def _for_inventory(tx: Transaction, key: Path) -> list[Node]:
    return [replace(node, key=str(key), secondhand=True) for node in tx.nodes.registered_nodes()]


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


def change_nodes(
    tx: Transaction, user: str, added: Mapping[str, str], removed: frozenset[str], *, for_all: bool
) -> None:
    """Unless it is `for_all`, a node leaves only the user's inventory, and others keep it."""
    own = tx.bookings.find((tick(tx.now), NEVER), user=None if for_all else user) if removed else []
    for booking in own:
        gone = [gpu for gpu in every_gpu(booking) if gpu.node_id in removed]
        release_gpus(tx, user, booking, gone, EditOptions(reason="its node was removed"))
    catalog = tx.nodes.catalog()
    known, queued = catalog.nodes, tx.jobs.in_state("queued") if removed else []
    for job, lost in stranded(queued, catalog.present, removed):
        if for_all or job.user == user:
            lifecycle.strand(tx, user, job, fold_names(known[node_id] for node_id in lost))
    for node_id in sorted(removed & known.keys()) if for_all else ():
        tx.nodes.retire_nodes([node_id])
        tx.audit.add(user, "remove", f"node:{known[node_id]}")
    tx.nodes.register_nodes(added)
    for name in added.values():
        tx.audit.add(user, "add", f"node:{name}")


def _overview(tx: Transaction, user: str, gpu_snapshot: GpuSnapshot) -> Overview:
    now, catalog = tick(tx.now), tx.nodes.catalog()
    holders = first_holders(tx, (now, now + 1))
    held = catalog.shared_with_relatives(tx.holds.edges((now, NEVER)))
    blocks = [(block, catalog.touched_by(block.hardware)) for block in tx.rules.maintenance()]
    gpus = (
        assess(
            one.seen_by(user),
            holder=holders.get(one.gpu.id),
            held=held.get(one.gpu.id, []),
            maintenance=[block for block, blocked in blocks if one.gpu.id in blocked],
            user=user,
            now=now,
        )
        for one in gpu_snapshot.statuses
        if one.gpu.id in gpu_snapshot.scope.selected
    )
    mine = find_bookings(tx, user, past=False, start=None, end=None)
    return Overview(
        gpus=tuple(gpus),
        unread=gpu_snapshot.probe_result.unread,
        bookings=tuple(mine),
        as_of=tx.now,
        stale=gpu_snapshot.probe_result.stale,
    )


def hardware_of(tx: Transaction, targets: Sequence[Target]) -> Hardware:
    """A node brings its GPUs' ids too, since others may know the machine under another name."""
    known = tx.nodes.catalog().present
    devices: set[str] = set()
    for target in targets:
        for name in target.devices or ():
            if not (found := matching(known, [replace(target, devices=(name,))])):
                raise InputError(
                    f"The calendar has never seen {target.node.name}/{name} working.",
                    remedy="Name its whole node, or try again when it can be read.",
                )
            devices |= found
    nodes = tuple(dict.fromkeys(target.node.id for target in targets if target.devices is None))
    devices |= {gpu.id for gpu in known if gpu.node_id in nodes and not gpu.parent}
    return Hardware(nodes=nodes, devices=tuple(sorted(devices)))


MOST_POINTS = 2000


def _node_id(tx: Transaction, node: str) -> str:
    """Several nodes may have had one name, as when a cluster was launched again."""
    catalog = tx.nodes.catalog()
    named = (node_id for node_id, name in catalog.nodes.items() if node in (node_id, name))
    if found := min(named, key=catalog.retired_nodes.__contains__, default=None):
        return found
    raise NotFoundError(
        f"The calendar knows no node '{node[:80]}'.",
        remedy=did_you_mean(node[:80], catalog.nodes.values()),
    )


def _state(
    node_id: str, name: str, latest: LatestReading, now: datetime, user: str | None
) -> NodeState:
    reading = latest.reading and _seen_by(latest.reading, user) if user else latest.reading
    stale = not latest.fresh(now)
    return NodeState(id=node_id, name=name, stale=stale, error=latest.error, reading=reading)


def _seen_by(reading: NodeReading, user: str) -> NodeReading:
    def shown(process: DeviceProcess) -> DeviceProcess:
        is_own = owner_of(process, reading) == user
        return process if is_own else replace(process, command=process.program)

    devices = (
        replace(device, processes=device.processes and tuple(map(shown, device.processes)))
        for device in reading.devices
    )
    return replace(reading, devices=tuple(devices))
