"""Times in which GPUs cannot be had for a reason other than a booking."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from hive.reserve.domain.catalog import Catalog
from hive.reserve.domain.grants import not_granted
from hive.reserve.domain.pool import Pool
from hive.reserve.domain.rules import Grant, Maintenance
from hive.reserve.domain.spans import Span, overlap, span


@dataclass(frozen=True)
class Closure:
    gpus: frozenset[str]
    spans: list[Span]
    cause: Maintenance | datetime | tuple[Grant, ...]
    """Maintenance, the time at which their node expires, or the grants that fall short."""


def closures(
    pool: Pool,
    within: Span,
    *,
    catalog: Catalog,
    grants: tuple[Grant, ...] | None,
    maintenance: Iterable[Maintenance],
) -> Iterator[Closure]:
    """Those that touch `within`."""
    for own, gpus in pool.by_grants(grants).items() if grants is not None else ():
        if spans := not_granted(own, within):
            yield Closure(gpus, spans, own)
    for node, expiry in pool.expiries:
        if overlap(after := span(expiry, None), within):
            yield Closure(node.offered, [after], expiry)
    for block in maintenance:
        if overlap(during := span(block.start, block.end), within):
            yield Closure(catalog.touched_by(block.hardware), [during], block)
