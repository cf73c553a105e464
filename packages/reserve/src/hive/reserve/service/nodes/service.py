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
from hive.reserve.domain.history import Sample, downsample
from hive.reserve.domain.jobs import stranded
from hive.reserve.domain.nodes import Gpu, matching
from hive.reserve.domain.requests import EditOptions, Overview
from hive.reserve.domain.rules import EVERYTHING, Hardware
from hive.reserve.domain.spans import NEVER, span, tick
from hive.reserve.domain.validation import check_count, check_period
from hive.reserve.domain.watcher import LatestReading, NodeState
from hive.reserve.service import permissions
from hive.reserve.service.bookings.changes import release_gpus, remaining_gpus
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

MAX_REGISTERED_NODES = 5000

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
        """Return the GPUs that the calendar has stored, without reading any node."""
        with self._uow.read() as tx:
            return list(tx.nodes.catalog().present)

    def names(self, user: str) -> dict[str, str]:
        """Return each node's name by its id, including nodes that have never answered."""
        with self._uow.read() as tx:
            return dict(tx.nodes.catalog().nodes)

    def inventory(self, user: str) -> Inventory:
        """Return the nodes that this calendar can reach."""
        return self._uow.fleet.inventory()

    def update(self, user: str, *, added: Mapping[str, str], removed: frozenset[str]) -> None:
        """Record added nodes, given as names by id, and the ids of removed ones.

        Bookings and queued jobs on the removed nodes end now, as far as the user may end them.
        """
        with self._uow.write() as tx:
            for_all = self._uow.database.backend.private or permissions.is_admin(tx, user)
            change_nodes(tx, user, added, removed, for_all=for_all)

    def readings(self, user: str, *, on: Sequence[str] = ()) -> list[NodeState]:
        """Return the watcher's latest reading of each node.

        Only admins see the arguments of other users' programs.
        """
        fleet = self._uow.fleet
        nodes = [target.node for target in fleet.select(on)] if on else fleet.inventory()
        names = {node.id: node.name for node in nodes}
        with self._uow.read() as tx:
            latest, sees_all = tx.readings.latest(names), permissions.may_administer(tx, user)
        return [
            _node_state(
                node_id,
                name,
                latest.get(node_id, LatestReading()),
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
        """Return up to `points` samples of the node with this id or name.

        Periods in which no watcher ran have no samples.
        """
        check_period(start, end, "period")
        check_count(points, "points", most=MAX_POINTS)
        with self._uow.read() as tx:
            first, last = span(start, min(end or tx.now, tx.now))
            samples = tx.history.of(_node_id(tx, node), (first, last))
        return downsample(samples, max(math.ceil((last - first) / points), 1), first)

    def register(
        self, user: str, add: Sequence[Node], retire: Collection[str], *, key: Path
    ) -> None:
        """Add nodes to a server's inventory, and retire others by their ids.

        The server logs in to them with `key`. A node replaces a registered one with the same id or
        name. A retired node's bookings end, and its history stays. Repeating a call is harmless.
        """
        new = [validate_node(node) for node in add]
        ids, names = {node.id for node in new}, {node.name for node in new}
        if not len(new) == len(ids) == len(names) or not ids.isdisjoint(retire):
            raise InputError("A node's name or id is given more than once.")
        with self._uow.write() as tx:  # The write lock also protects the file.
            require_admin(tx, user, "change the server's nodes")
            _protect_own_nodes(self._uow.fleet.inventory(), new, retire)
            before = tx.nodes.registered_nodes()
            gone = frozenset({*retire, *(node.id for node in before if node.name in names)} - ids)
            after = list(
                (
                    {node.id: node for node in before if node.id not in gone}
                    | {node.id: node for node in new}
                ).values()
            )
            if len(after) > MAX_REGISTERED_NODES:
                raise InputError(f"That is more than the limit of {MAX_REGISTERED_NODES:,} nodes.")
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


def _protect_own_nodes(inventory: Inventory, new: Sequence[Node], retire: Collection[str]) -> None:
    """Refuse changes that conflict with the nodes in the server's own inventory.

    Cluster nodes may be retired, since clusters launched under the server's account use this too.
    """
    own = Inventory(node for node in inventory if not node.secondhand)
    for node in new:
        if own.get(node.name) != own.by_id(node.id):
            raise InputError(
                f"The server has another node with the same name or id as {node.name}.",
                remedy="Give your node another name.",
            )
    for node in filter(None, map(own.by_id, retire)):
        if not node.cluster:
            raise InputError(
                f"{node.name} is in the server's own config.",
                remedy="Run `hive nodes remove` under the server's account, "
                "with HIVE_RESERVE__SERVER=none.",
            )


def _wait_for_inventory(uow: UnitOfWork, new: Sequence[Node], gone: Collection[str]) -> None:
    """Wait until the server's cached inventory shows the change, for the caller's next request."""
    facts = attrgetter("address", "expires_at")

    def is_current(inventory: Inventory) -> bool:
        registered = {node.id: node for node in inventory if node.secondhand}
        return registered.keys().isdisjoint(gone) and all(
            inventory.by_id(node.id) and facts(registered.get(node.id, node)) == facts(node)
            for node in new
        )

    deadline = time.monotonic() + _RELOADED_WITHIN_S
    while not is_current(uow.fleet.inventory()) and time.monotonic() < deadline:
        time.sleep(0.1)


def change_nodes(
    tx: Transaction, user: str, added: Mapping[str, str], removed: frozenset[str], *, for_all: bool
) -> None:
    """Register the added nodes, and end the bookings and queued jobs on the removed ones.

    Without `for_all`, a node leaves only this user's inventory, and other users keep it.
    """
    bookings = (
        tx.bookings.find((tick(tx.now), NEVER), user=None if for_all else user) if removed else []
    )
    for booking in bookings:
        gone = [gpu for gpu in remaining_gpus(booking) if gpu.node_id in removed]
        release_gpus(tx, user, booking, gone, EditOptions(reason="its node was removed"))
    catalog = tx.nodes.catalog()
    known, queued = catalog.nodes, tx.jobs.in_state("queued") if removed else []
    for job, lost in stranded(queued, catalog.present, removed):
        if for_all or job.user == user:
            lifecycle.cancel_stranded(tx, user, job, fold_names(known[node_id] for node_id in lost))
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
    maintenance_gpus = [
        (maintenance, catalog.touched_by(maintenance.hardware))
        for maintenance in tx.rules.maintenance()
    ]
    gpus = (
        assess(
            status.seen_by(user),
            holder=holders.get(status.gpu.id),
            held=held.get(status.gpu.id, []),
            maintenance=[
                maintenance for maintenance, blocked in maintenance_gpus if status.gpu.id in blocked
            ],
            user=user,
            now=now,
        )
        for status in gpu_snapshot.statuses
        if status.gpu.id in gpu_snapshot.scope.selected
    )
    own_bookings = find_bookings(tx, user, past=False, start=None, end=None)
    return Overview(
        gpus=tuple(gpus),
        unread=gpu_snapshot.probe_result.unread,
        bookings=tuple(own_bookings),
        as_of=tx.now,
        stale=gpu_snapshot.probe_result.stale,
    )


def hardware_of(tx: Transaction, targets: Sequence[Target]) -> Hardware:
    """Convert targets to the ids of nodes and GPUs.

    A whole node includes its GPUs' ids, since others may know the machine under another name.
    """
    known = tx.nodes.catalog().present
    devices: set[str] = set()
    for target in targets:
        for name in target.devices or ():
            if not (matched := matching(known, [replace(target, devices=(name,))])):
                raise InputError(
                    f"The calendar has never seen {target.node.name}/{name} working.",
                    remedy="Name its whole node, or try again when it can be read.",
                )
            devices |= matched
    nodes = tuple(dict.fromkeys(target.node.id for target in targets if target.devices is None))
    devices |= {gpu.id for gpu in known if gpu.node_id in nodes and not gpu.parent}
    return Hardware(nodes=nodes, devices=tuple(sorted(devices)))


MAX_POINTS = 2000


def _node_id(tx: Transaction, node: str) -> str:
    """Resolve a node's name or id, preferring a node that has not been retired.

    Several nodes may have had the same name, as when a cluster was launched again.
    """
    catalog = tx.nodes.catalog()
    named = (node_id for node_id, name in catalog.nodes.items() if node in (node_id, name))
    if node_id := min(named, key=catalog.retired_nodes.__contains__, default=None):
        return node_id
    raise NotFoundError(
        f"The calendar knows no node '{node[:80]}'.",
        remedy=did_you_mean(node[:80], catalog.nodes.values()),
    )


def _node_state(
    node_id: str, name: str, latest: LatestReading, now: datetime, user: str | None
) -> NodeState:
    reading = (
        latest.reading and _without_others_arguments(latest.reading, user)
        if user
        else latest.reading
    )
    stale = not latest.fresh(now)
    return NodeState(id=node_id, name=name, stale=stale, error=latest.error, reading=reading)


def _without_others_arguments(reading: NodeReading, user: str) -> NodeReading:
    def shown(process: DeviceProcess) -> DeviceProcess:
        is_own = owner_of(process, reading) == user
        return process if is_own else replace(process, command=process.program)

    devices = (
        replace(device, processes=device.processes and tuple(map(shown, device.processes)))
        for device in reading.devices
    )
    return replace(reading, devices=tuple(devices))
