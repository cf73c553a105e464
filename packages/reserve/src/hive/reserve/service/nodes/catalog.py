"""Keeps the catalog of GPUs in step with what probes find, and says what a request may get.

Each step takes milliseconds for a thousand GPUs, and so is cached while its inputs stay the same.

When a new id takes a GPU's place, its bookings, rules and jobs move to that id. That happens when a
cloud node is restarted with other GPUs, and when a card gains or loses a UUID of its own.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar

from hive.core import RefusedError, Target
from hive.reserve.domain.bookings import Booking, Hold
from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.jobs import NodeConstraint
from hive.reserve.domain.nodes import Gpu, GpuStatus, fold_gpus, matching
from hive.reserve.domain.placement import Pool, Scope, candidates, suits
from hive.reserve.domain.policy import Terms
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.spans import NEVER, span, tick
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service.nodes.fleet import CACHED_PROBES, ProbeResult
from hive.reserve.store.database import Transaction


@dataclass(frozen=True, kw_only=True, eq=False)
class GpuSnapshot:
    probe_result: ProbeResult
    statuses: list[GpuStatus]
    """With the GPUs that the calendar knows and the survey could not see."""
    scope: Scope


def sync_catalog(tx: Transaction, probe_result: ProbeResult) -> GpuSnapshot:
    """Also remembers what the survey saw."""
    before = tx.nodes.catalog()
    nodes, changed, gone = _news(probe_result, before)
    tx.nodes.register_nodes(nodes)
    tx.nodes.register_gpus(changed)
    tx.nodes.retire_gpus(gpu.id for gpu in gone)
    if changed:
        known = {gpu.id for gpu in before.present}
        remap_gpus(tx, [gpu for gpu in changed if gpu.id not in known], probe_result)
    return _gpu_snapshot(probe_result, tx.nodes.catalog())


def needs_plain_sync(tx: Transaction, probe_result: ProbeResult) -> bool:
    """Return whether `sync_catalog` would change the catalog, and no booking, rule or job."""
    catalog = tx.nodes.catalog()
    return any(_news(probe_result, catalog)) and not _pending_remaps(tx, probe_result)


def preview_catalog(tx: Transaction, probe_result: ProbeResult) -> GpuSnapshot:
    """Make a read transaction see the catalog as `sync_catalog` would leave it."""
    catalog = tx.nodes.catalog()
    nodes, changed, gone = _news(probe_result, catalog)
    if nodes or changed or gone:
        gpus = {gpu.id: gpu for gpu in changed}
        remaps = _pending_remaps(tx, probe_result)
        catalog = Catalog(
            nodes={**catalog.nodes, **nodes},
            gpus={**catalog.gpus, **gpus},
            retired_nodes=catalog.retired_nodes.difference(nodes),
            retired_gpus=catalog.retired_gpus.difference(gpus).union(gpu.id for gpu in gone),
            pending_remaps=frozenset(_with_mig_relatives(remaps, {**catalog.gpus, **gpus})),
        )
        tx.nodes.preview(catalog)
    return _gpu_snapshot(probe_result, catalog)


def with_pending_remaps(terms: Terms, catalog: Catalog) -> Terms:
    """Return a user's terms with the grants as they will be once replaced GPUs are remapped."""
    if not (catalog.pending_remaps and terms.grants):
        return terms
    pairs = ((catalog.gpus[old], catalog.gpus[new]) for old, new in catalog.pending_remaps)
    heirs = {
        old.id: new
        for old, new in pairs
        if (old.node_id, old.position) == (new.node_id, new.position)
    }
    grants = (replace(grant, hardware=_renamed(grant.hardware, heirs)) for grant in terms.grants)
    return replace(terms, grants=tuple(grants))


def _with_mig_relatives(
    remaps: Iterable[tuple[str, str]], gpus: Mapping[str, Gpu]
) -> Iterator[tuple[str, str]]:
    """Pair each old id with its replacement, and with the replacement's slices or parent."""
    catalog = Catalog(nodes={}, gpus=gpus)
    for old_id, new_id in remaps:
        yield from ((old_id, related_id) for related_id in catalog.with_relatives([new_id]))


def retired_node_ids(tx: Transaction) -> frozenset[str]:
    """Return the ids of the nodes that have been removed from the calendar."""
    return tx.nodes.catalog().retired_nodes


def _pending_remaps(tx: Transaction, probe_result: ProbeResult) -> set[tuple[str, str]]:
    catalog = tx.nodes.catalog()
    known = {gpu.id for gpu in catalog.present}
    new = [gpu for gpu in _news(probe_result, catalog)[1] if gpu.id not in known]
    if not new:
        return set()
    newcomers, old_gpus = _Newcomers(new, probe_result), list(catalog.gpus.values())
    if any(gpu.is_known_by_place for gpu in new):
        bookings = tx.bookings.find((tick(tx.now), NEVER))
        old_gpus += (hold.gpu for booking in bookings for hold in booking.holds)
    return {(old.id, heir.id) for old in old_gpus if (heir := newcomers.heir_to(old))}


@lru_cache(CACHED_PROBES)
def pool_of(gpu_snapshot: GpuSnapshot, model: str | None, min_memory_mib: int | None) -> Pool:
    offered = [
        one
        for one in candidates(gpu_snapshot.statuses, gpu_snapshot.scope)
        if suits(one.gpu, model=model, min_memory_mib=min_memory_mib)
        and (one.condition != "split" or one.gpu.id in gpu_snapshot.scope.named)
    ]
    return Pool(
        offered, everything=gpu_snapshot.statuses, expiries=gpu_snapshot.probe_result.expiries
    )


def require_every_target(gpu_snapshot: GpuSnapshot) -> None:
    """A request for exact GPUs must not get fewer because a node could not tell what it has."""
    unread, gpus = gpu_snapshot.probe_result.unread, [one.gpu for one in gpu_snapshot.statuses]
    for target in (
        target for target in gpu_snapshot.probe_result.targets if target.node.name in unread
    ):
        parts = [Target(target.node, devices=(name,)) for name in target.devices or ()]
        if not all(matching(gpus, [part]) for part in parts or [target]):
            name = target.node.name
            raise RefusedError(
                f"{name} could not be read ({unread[name].rstrip('.')}).",
                remedy="Its GPUs can be booked once it has answered.",
            )


@lru_cache(CACHED_PROBES)
def _news(
    probe_result: ProbeResult, catalog: Catalog
) -> tuple[dict[str, str], list[Gpu], list[Gpu]]:
    nodes = {
        node_id: name
        for node_id, name in probe_result.nodes.items()
        if catalog.nodes.get(node_id) != name or node_id in catalog.retired_nodes
    }
    known = set(catalog.present)
    # A broken GPU says too little about itself to be remembered by.
    changed = [one.gpu for one in probe_result.seen if not one.error and one.gpu not in known]
    return nodes, changed, probe_result.missing(known)[0]


@lru_cache(CACHED_PROBES)
def _gpu_snapshot(probe_result: ProbeResult, catalog: Catalog) -> GpuSnapshot:
    statuses = probe_result.statuses(probe_result.missing(catalog.present)[1])
    scope = probe_result.scope([one.gpu for one in statuses])
    return GpuSnapshot(probe_result=probe_result, statuses=statuses, scope=scope)


Heirs = Mapping[str, Gpu]
"""By the id of the GPU that each follows."""
Naming = TypeVar("Naming", Hardware, NodeConstraint)


class _Newcomers:
    """The GPUs that a survey has shown for the first time, or again after they were retired."""

    def __init__(self, gpus: Iterable[Gpu], probe_result: ProbeResult) -> None:
        self._at = {(gpu.node_id, gpu.position): gpu for gpu in gpus}
        self._seen = {sighting.gpu.id for sighting in probe_result.seen}
        self._in_clusters = {one.node.id for one in probe_result.readings if one.node.cluster}

    def heir_to(self, old: Gpu) -> Gpu | None:
        """Return the newcomer that has this GPU's number and takes over from it, if any."""
        new = self._at.get((old.node_id, old.position))
        if not new or old.id in self._seen:
            return None
        # Outside clusters, one UUID in place of another is an admin's work, and may be any card.
        may_be_same_card = (old.is_known_by_place or new.is_known_by_place) and (
            old.memory_total_mib == new.memory_total_mib
        )
        return new if may_be_same_card or new.node_id in self._in_clusters else None


def remap_gpus(tx: Transaction, gpus: Sequence[Gpu], probe_result: ProbeResult) -> None:
    """Let these new GPUs take over from those that had their numbers. What is over stays."""
    newcomers, known = _Newcomers(gpus, probe_result), tx.nodes.catalog().gpus.values()
    heirs = {old.id: new for old in known if (new := newcomers.heir_to(old))}
    # A placeholder UUID may have holds on several nodes, while the catalog has it on only one.
    if heirs or any(gpu.is_known_by_place for gpu in gpus):
        _pass_on_bookings(tx, newcomers)
    if heirs:
        _pass_on_rules(tx, heirs)
        _pass_on_jobs(tx, heirs)


def _pass_on_bookings(tx: Transaction, newcomers: _Newcomers) -> None:
    for booking in tx.bookings.find((tick(tx.now), NEVER)):
        holds = tuple(
            _inherited(tx, booking, hold, newcomers.heir_to(hold.gpu)) for hold in booking.holds
        )
        if moved := [hold.gpu for hold in holds if hold not in booking.holds]:
            tx.bookings.save_with_other_gpus(replace(booking, holds=holds))
            _note(tx, f"booking:{booking.id}", moved)


def _pass_on_rules(tx: Transaction, heirs: Heirs) -> None:
    for grant in tx.rules.policy().rules.grants:
        if moved := _heirs_to(grant.hardware, heirs):
            tx.rules.save_rule(replace(grant, hardware=_renamed(grant.hardware, heirs)))
            _note(tx, f"grant:{grant.name}", moved)
    for block in tx.rules.maintenance():
        if moved := _heirs_to(block.hardware, heirs):
            tx.rules.move_maintenance(block, _renamed(block.hardware, heirs))
            _note(tx, f"maintenance:{block.id}", moved)


def _pass_on_jobs(tx: Transaction, heirs: Heirs) -> None:
    """Finished ones too, for `rerun`. Where they ran is in their attempts."""
    for number, definition in tx.jobs.naming_devices().items():
        if definition.where and _heirs_to(definition.where, heirs):
            tx.jobs.redefine(number, replace(definition, where=_renamed(definition.where, heirs)))


def _heirs_to(named: Hardware | NodeConstraint, heirs: Heirs) -> set[Gpu]:
    return {heirs[gpu_id] for gpu_id in named.devices if gpu_id in heirs}


def _renamed(named: Naming, heirs: Heirs) -> Naming:
    ids = {heirs[gpu_id].id if gpu_id in heirs else gpu_id for gpu_id in named.devices}
    return replace(named, devices=tuple(sorted(ids)))


def _note(tx: Transaction, subject: str, moved: Iterable[Gpu]) -> None:
    tx.audit.add(WATCHER, "move", subject, f"to the new {fold_gpus(moved)}")


def _inherited(tx: Transaction, booking: Booking, hold: Hold, heir: Gpu | None) -> Hold:
    """A GPU that has been here before may have holds of its own."""
    if (
        not heir
        or not hold.outlasts(tx.now)
        or any(other.gpu.id == heir.id for other in booking.holds)
        or tx.holds.booking_on(heir.id, span(hold.start, hold.end))
    ):
        return hold
    return replace(hold, gpu=heir)
