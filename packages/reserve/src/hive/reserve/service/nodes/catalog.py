"""Keeps the catalog of GPUs in step with probes, and selects the GPUs that a request may get.

Each step takes milliseconds for a thousand GPUs, so it is cached while its inputs stay the same.

When a GPU is replaced by one with a new id, its bookings, rules and jobs are remapped to that id.
This happens when a cloud node restarts with other GPUs, and when a card gains or loses its UUID.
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
from hive.reserve.domain.placement import Pool, Scope, candidates, gpu_matches
from hive.reserve.domain.policy import UserRules
from hive.reserve.domain.rules import Hardware
from hive.reserve.domain.spans import NEVER, span, tick
from hive.reserve.domain.watcher import WATCHER
from hive.reserve.service.nodes.fleet import CACHED_PROBES, ProbeResult
from hive.reserve.store.database import Transaction


@dataclass(frozen=True, kw_only=True, eq=False)
class GpuSnapshot:
    """The status of every GPU after a probe, and which of them the request selected."""

    probe_result: ProbeResult
    statuses: list[GpuStatus]
    """Includes the GPUs that the calendar knows but the probe could not see."""
    scope: Scope


def sync_catalog(tx: Transaction, probe_result: ProbeResult) -> GpuSnapshot:
    """Store the nodes and GPUs that a probe found, remap replaced GPUs, and return a snapshot."""
    before = tx.nodes.catalog()
    nodes, changed, gone = _catalog_changes(probe_result, before)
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
    return any(_catalog_changes(probe_result, catalog)) and not _pending_remaps(tx, probe_result)


def preview_catalog(tx: Transaction, probe_result: ProbeResult) -> GpuSnapshot:
    """Make a read transaction see the catalog as `sync_catalog` would leave it."""
    catalog = tx.nodes.catalog()
    nodes, changed, gone = _catalog_changes(probe_result, catalog)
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


def with_pending_remaps(terms: UserRules, catalog: Catalog) -> UserRules:
    """Return a user's terms with the grants as they will be once replaced GPUs are remapped."""
    if not (catalog.pending_remaps and terms.grants):
        return terms
    pairs = ((catalog.gpus[old], catalog.gpus[new]) for old, new in catalog.pending_remaps)
    replacements = {
        old.id: new
        for old, new in pairs
        if (old.node_id, old.position) == (new.node_id, new.position)
    }
    grants = (
        replace(grant, hardware=_remapped(grant.hardware, replacements)) for grant in terms.grants
    )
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
    """Return the old and the new id of each GPU that `sync_catalog` would replace."""
    catalog = tx.nodes.catalog()
    known = {gpu.id for gpu in catalog.present}
    new = [gpu for gpu in _catalog_changes(probe_result, catalog)[1] if gpu.id not in known]
    if not new:
        return set()
    new_gpus, old_gpus = _NewGpus(new, probe_result), list(catalog.gpus.values())
    if any(gpu.has_positional_id for gpu in new):
        bookings = tx.bookings.find((tick(tx.now), NEVER))
        old_gpus += (hold.gpu for booking in bookings for hold in booking.holds)
    return {
        (old.id, replacement.id)
        for old in old_gpus
        if (replacement := new_gpus.replacement_for(old))
    }


@lru_cache(CACHED_PROBES)
def pool_of(gpu_snapshot: GpuSnapshot, model: str | None, min_memory_mib: int | None) -> Pool:
    """Return the selected GPUs that have the model and the memory asked for."""
    offered = [
        status
        for status in candidates(gpu_snapshot.statuses, gpu_snapshot.scope)
        if gpu_matches(status.gpu, model=model, min_memory_mib=min_memory_mib)
        and (status.condition != "split" or status.gpu.id in gpu_snapshot.scope.named)
    ]
    return Pool(
        offered, everything=gpu_snapshot.statuses, expiries=gpu_snapshot.probe_result.expiries
    )


def require_every_target(gpu_snapshot: GpuSnapshot) -> None:
    """Refuse a request for exact GPUs that would get fewer because a node could not be read."""
    unread = gpu_snapshot.probe_result.unread
    gpus = [status.gpu for status in gpu_snapshot.statuses]
    for target in gpu_snapshot.probe_result.targets:
        if target.node.name not in unread:
            continue
        parts = [Target(target.node, devices=(name,)) for name in target.devices or ()]
        if not all(matching(gpus, [part]) for part in parts or [target]):
            name = target.node.name
            raise RefusedError(
                f"{name} could not be read ({unread[name].rstrip('.')}).",
                remedy="Its GPUs can be booked once it has answered.",
            )


@lru_cache(CACHED_PROBES)
def _catalog_changes(
    probe_result: ProbeResult, catalog: Catalog
) -> tuple[dict[str, str], list[Gpu], list[Gpu]]:
    """Return the new or renamed nodes, the new or changed GPUs, and the GPUs that are gone."""
    nodes = {
        node_id: name
        for node_id, name in probe_result.nodes.items()
        if catalog.nodes.get(node_id) != name or node_id in catalog.retired_nodes
    }
    known = set(catalog.present)
    # A broken GPU reports too little about itself to be stored.
    changed = [
        status.gpu for status in probe_result.seen if not status.error and status.gpu not in known
    ]
    return nodes, changed, probe_result.missing(known)[0]


@lru_cache(CACHED_PROBES)
def _gpu_snapshot(probe_result: ProbeResult, catalog: Catalog) -> GpuSnapshot:
    statuses = probe_result.statuses(probe_result.missing(catalog.present)[1])
    scope = probe_result.scope([status.gpu for status in statuses])
    return GpuSnapshot(probe_result=probe_result, statuses=statuses, scope=scope)


Replacements = Mapping[str, Gpu]
"""The new GPUs, by the id of the GPU that each one replaces."""
GpuSelection = TypeVar("GpuSelection", Hardware, NodeConstraint)


class _NewGpus:
    """The GPUs that a probe found for the first time, or found again after they were retired."""

    def __init__(self, gpus: Iterable[Gpu], probe_result: ProbeResult) -> None:
        self._by_position = {(gpu.node_id, gpu.position): gpu for gpu in gpus}
        self._seen = {status.gpu.id for status in probe_result.seen}
        self._in_clusters = {
            reading.node.id for reading in probe_result.readings if reading.node.cluster
        }

    def replacement_for(self, old: Gpu) -> Gpu | None:
        """Return the new GPU that has this GPU's index and replaces it, if any."""
        new = self._by_position.get((old.node_id, old.position))
        if not new or old.id in self._seen:
            return None
        # Outside clusters, a changed UUID means that someone swapped in a card of any kind.
        may_be_same_card = (old.has_positional_id or new.has_positional_id) and (
            old.memory_total_mib == new.memory_total_mib
        )
        return new if may_be_same_card or new.node_id in self._in_clusters else None


def remap_gpus(tx: Transaction, gpus: Sequence[Gpu], probe_result: ProbeResult) -> None:
    """Move bookings, rules and jobs to the new GPUs that replace theirs. Past holds stay."""
    new_gpus, known = _NewGpus(gpus, probe_result), tx.nodes.catalog().gpus.values()
    replacements = {old.id: new for old in known if (new := new_gpus.replacement_for(old))}
    # A placeholder UUID may have holds on several nodes, while the catalog has it on only one.
    if replacements or any(gpu.has_positional_id for gpu in gpus):
        _remap_bookings(tx, new_gpus)
    if replacements:
        _remap_rules(tx, replacements)
        _remap_jobs(tx, replacements)


def _remap_bookings(tx: Transaction, new_gpus: _NewGpus) -> None:
    for booking in tx.bookings.find((tick(tx.now), NEVER)):
        holds = tuple(
            _remapped_hold(tx, booking, hold, new_gpus.replacement_for(hold.gpu))
            for hold in booking.holds
        )
        if moved := [hold.gpu for hold in holds if hold not in booking.holds]:
            tx.bookings.save_with_other_gpus(replace(booking, holds=holds))
            _log_remap(tx, f"booking:{booking.id}", moved)


def _remap_rules(tx: Transaction, replacements: Replacements) -> None:
    for grant in tx.rules.policy().rules.grants:
        if moved := _replacements_in(grant.hardware, replacements):
            tx.rules.save_rule(replace(grant, hardware=_remapped(grant.hardware, replacements)))
            _log_remap(tx, f"grant:{grant.name}", moved)
    for maintenance in tx.rules.maintenance():
        if moved := _replacements_in(maintenance.hardware, replacements):
            tx.rules.move_maintenance(maintenance, _remapped(maintenance.hardware, replacements))
            _log_remap(tx, f"maintenance:{maintenance.id}", moved)


def _remap_jobs(tx: Transaction, replacements: Replacements) -> None:
    """Remap finished jobs too, for `rerun`. Their attempts still record where they ran."""
    for submission, definition in tx.jobs.naming_devices().items():
        if definition.where and _replacements_in(definition.where, replacements):
            tx.jobs.redefine(
                submission, replace(definition, where=_remapped(definition.where, replacements))
            )


def _replacements_in(named: Hardware | NodeConstraint, replacements: Replacements) -> set[Gpu]:
    return {replacements[gpu_id] for gpu_id in named.devices if gpu_id in replacements}


def _remapped(named: GpuSelection, replacements: Replacements) -> GpuSelection:
    ids = {
        replacements[gpu_id].id if gpu_id in replacements else gpu_id for gpu_id in named.devices
    }
    return replace(named, devices=tuple(sorted(ids)))


def _log_remap(tx: Transaction, subject: str, moved: Iterable[Gpu]) -> None:
    tx.audit.add(WATCHER, "move", subject, f"to the new {fold_gpus(moved)}")


def _remapped_hold(tx: Transaction, booking: Booking, hold: Hold, replacement: Gpu | None) -> Hold:
    """Move a hold to the replacement, unless that GPU has returned with a conflicting hold."""
    if (
        not replacement
        or not hold.outlasts(tx.now)
        or any(other.gpu.id == replacement.id for other in booking.holds)
        or tx.holds.booking_on(replacement.id, span(hold.start, hold.end))
    ):
        return hold
    return replace(hold, gpu=replacement)
