"""Turns readings into the records of GPU time from which reports are made."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from hive.core import NodeReading
from hive.reserve.domain.devices import UNKNOWN_USER
from hive.reserve.domain.notices import plain
from hive.reserve.domain.spans import Edges, Span, gaps, overlap, paired, span
from hive.reserve.domain.usage import NOBODY, QUARTER, Party, Tally
from hive.reserve.monitor.scene import Spot, spots_of
from hive.reserve.service.reporting import gpu_prices
from hive.reserve.store.database import Transaction


def record_usage(
    tx: Transaction,
    readings: Collection[NodeReading],
    periods: Mapping[str, Span],
    ignored: Collection[str],
) -> None:
    """Add what the readings show. `periods` has, by node id, the time that each speaks for."""
    if not periods:
        return
    catalog, spots = tx.registry.catalog(), spots_of(tx, readings, ignored).values()
    prices = gpu_prices((reading.node for reading in readings), catalog)
    starts, ends = zip(*periods.values(), strict=True)
    own_holds = tx.holds.edges((min(starts), max(ends)))
    holds = catalog.shared_with_relatives(own_holds)
    # A GPU that is booked whole counts once, however many slices it has.
    slices = Counter(parent for spot in spots if own_holds.get(parent := spot.gpu.parent or ""))
    quarters = defaultdict[int, defaultdict[Party, Tally]](lambda: defaultdict(Tally))
    for spot in (spot for spot in spots if spot.gpu.node_id in periods):
        gpu = spot.gpu
        held, price = holds.get(gpu.id, []), prices.get(gpu.node_id)
        for piece in _by_quarter(periods[gpu.node_id]):
            tallies = quarters[piece[0] // QUARTER]
            for user, tally in _tallies(spot, piece, held, price, slices[gpu.parent or ""] or 1):
                tallies[Party(user, gpu.node_id, gpu.simulated)].add(tally)
    for quarter, tallies in quarters.items():
        tx.usage.add(tallies, at=quarter * QUARTER)


def _by_quarter(period: Span) -> Iterator[Span]:
    start, end = period
    while start < end:
        cut = min(start - start % QUARTER + QUARTER, end)
        yield start, cut
        start = cut


def _tallies(
    spot: Spot, period: Span, holds: Edges, price: float | None, sharing: int
) -> Iterator[tuple[str, Tally]]:
    """Yield each user's time on one GPU or slice, which shares its hold with `sharing` in all.

    A process of an unknown owner on a booked GPU is taken for the holder's.
    """
    owners = {plain(occupant.owner) for occupant in spot.occupants}
    if not owners and (free := sum(end - start for start, end in gaps(paired(holds), period))):
        yield NOBODY, Tally.idling(free, price)
    if holder := spot.holder:
        own = owners & {holder.user, UNKNOWN_USER}
        if held := overlap(period, span(holder.start, holder.end)) // sharing:
            hourly = price and price * sharing
            yield holder.user, Tally(used=held) if own else Tally.idling(held, hourly)
        owners -= own
    for owner in owners:
        yield owner, Tally(unbooked=(period[1] - period[0]) // len(owners))
