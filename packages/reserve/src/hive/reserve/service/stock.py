"""A survey joined with the catalog: what is news to the calendar, and what a request may get.

Each step takes milliseconds for a thousand GPUs, and so is remembered while both stay the same.
"""

from dataclasses import dataclass
from functools import lru_cache

from hive.core import RefusedError, Target
from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.nodes import Gpu, GpuStatus, matching
from hive.reserve.domain.placement import Pool, Scope, candidates, suits
from hive.reserve.service.succession import succeed
from hive.reserve.service.survey import KEPT_SURVEYS, ProbeResult
from hive.reserve.store.database import Transaction


@dataclass(frozen=True, kw_only=True, eq=False)
class GpuSnapshot:
    survey: ProbeResult
    sightings: list[GpuStatus]
    """With the GPUs that the calendar knows and the survey could not see."""
    scope: Scope


def sync_catalog(tx: Transaction, survey: ProbeResult) -> GpuSnapshot:
    """Also remembers what the survey saw."""
    before = tx.registry.catalog()
    nodes, changed, gone = _news(survey, before)
    tx.registry.register_nodes(nodes)
    tx.registry.register_gpus(changed)
    tx.registry.retire_gpus(gpu.id for gpu in gone)
    if changed:
        known = {gpu.id for gpu in before.present}
        succeed(tx, [gpu for gpu in changed if gpu.id not in known], survey)
    return _stock(survey, tx.registry.catalog())


@lru_cache(KEPT_SURVEYS)
def pool_of(stock: GpuSnapshot, model: str | None, min_memory_mib: int | None) -> Pool:
    offered = [
        one
        for one in candidates(stock.sightings, stock.scope)
        if suits(one.gpu, model=model, min_memory_mib=min_memory_mib)
        and (one.condition != "split" or one.gpu.id in stock.scope.named)
    ]
    return Pool(offered, everything=stock.sightings, expiries=stock.survey.expiries)


def require_every_target(stock: GpuSnapshot) -> None:
    """A request for exact GPUs must not get fewer because a node could not tell what it has."""
    unread, gpus = stock.survey.unread, [one.gpu for one in stock.sightings]
    for target in (target for target in stock.survey.targets if target.node.name in unread):
        parts = [Target(target.node, devices=(name,)) for name in target.devices or ()]
        if not all(matching(gpus, [part]) for part in parts or [target]):
            name = target.node.name
            raise RefusedError(
                f"{name} could not be read ({unread[name].rstrip('.')}).",
                remedy="Its GPUs can be booked once it has answered.",
            )


@lru_cache(KEPT_SURVEYS)
def _news(survey: ProbeResult, catalog: Catalog) -> tuple[dict[str, str], list[Gpu], list[Gpu]]:
    nodes = {
        node_id: name
        for node_id, name in survey.nodes.items()
        if catalog.nodes.get(node_id) != name or node_id in catalog.retired_nodes
    }
    known = set(catalog.present)
    # A broken GPU says too little about itself to be remembered by.
    changed = [one.gpu for one in survey.seen if not one.error and one.gpu not in known]
    return nodes, changed, survey.missing(known)[0]


@lru_cache(KEPT_SURVEYS)
def _stock(survey: ProbeResult, catalog: Catalog) -> GpuSnapshot:
    sightings = survey.sightings(survey.missing(catalog.present)[1])
    scope = survey.scope([one.gpu for one in sightings])
    return GpuSnapshot(survey=survey, sightings=sightings, scope=scope)
