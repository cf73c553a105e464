"""Puts the readings in the database, for other processes, for history and for reports.

Turns readings into the records of GPU time from which reports are made.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from functools import partial
from typing import NoReturn

from hive.core import Device, NodeReading
from hive.reserve.domain.history import GpuSample, ProcessSample, Sample, largest
from hive.reserve.domain.nodes import UNKNOWN_USER
from hive.reserve.domain.notices import plain
from hive.reserve.domain.reports import NOBODY, QUARTER, Party, Tally
from hive.reserve.domain.spans import Edges, Span, gaps, overlap, paired, span, tick
from hive.reserve.domain.watcher import Latest
from hive.reserve.service.reports import gpu_prices
from hive.reserve.service.sightings import owner_of
from hive.reserve.service.stock import sync_catalog
from hive.reserve.store.database import Transaction
from hive.reserve.watcher.context import WatcherContext
from hive.reserve.watcher.monitor.occupancy import GpuOccupancy, spots_of

AGEING_S = 30
NOTICES_KEPT = timedelta(days=30)
_LONGEST_NAME = 100


async def record_readings(watch: WatcherContext) -> NoReturn:
    saved: dict[str, Latest] = {}

    async def save() -> None:
        nonlocal saved
        if (latest := dict(watch.latest)) != saved:
            await watch.write(partial(record, watch, saved, latest))
            saved = latest

    await watch.repeat(save, every=watch.interval / 2)


async def age_history(watch: WatcherContext) -> NoReturn:
    await watch.repeat(partial(age, watch), every=AGEING_S)


async def age(watch: WatcherContext) -> None:
    def tidy_some(tx: Transaction) -> bool:
        before = tick(tx.now - watch.settings.watch.keep)
        return (
            tx.history.forget_some(before)
            or tx.usage.forget_some(before)
            or tx.usage.thin_some()
            or tx.notices.forget_some(tx.now - NOTICES_KEPT)
        )

    while merge := await watch.read(lambda tx: tx.history.next_merge()):
        await watch.write(lambda tx: tx.history.apply(merge))
    # Looking in between gives other writers a turn, which SQLite does not queue.
    while await watch.write(tidy_some):
        await watch.read(lambda tx: None)


def record(
    watch: WatcherContext,
    saved: Mapping[str, Latest],
    latest: Mapping[str, Latest],
    tx: Transaction,
) -> None:
    changed = {key: one for key, one in latest.items() if one is not saved.get(key)}
    before = {key: saved.get(key, Latest()) for key in changed}
    new = {k: r for k, one in changed.items() if (r := one.reading) and r is not before[k].reading}
    if not all(_same_devices(reading, before[key].reading) for key, reading in new.items()):
        sync_catalog(tx, watch.fleet.survey())
    tx.readings.save(changed)
    tx.readings.keep_only(latest.keys())
    # A reading speaks for the time since the last, unless the node went unwatched in between.
    earlier = {key: before[key].fresh(reading.taken_at) for key, reading in new.items()}
    tx.history.add({key: _sample(reading, earlier[key]) for key, reading in new.items()})
    periods = {
        key: span(previous.taken_at, new[key].taken_at)
        for key, previous in earlier.items()
        if previous
    }
    record_usage(tx, new.values(), periods, watch.settings.ignored_processes)


def _same_devices(one: NodeReading, other: NodeReading | None) -> bool:
    def facts(reading: NodeReading) -> Collection[object]:
        return [reading.node, reading.error, *((d.id, d.name, d.error) for d in reading.devices)]

    return other is not None and facts(one) == facts(other)


def _sample(reading: NodeReading, previous: NodeReading | None) -> Sample:
    return Sample(
        at=reading.taken_at,
        cpu_pct=_cpu_pct(reading, previous),
        memory_used_mib=reading.memory_used_mib,
        memory_total_mib=reading.memory_total_mib,
        disk_used_mib=reading.disk_used_mib,
        disk_total_mib=reading.disk_total_mib,
        gpus=tuple(_gpu_sample(device, reading) for device in reading.devices),
    )


def _cpu_pct(reading: NodeReading, previous: NodeReading | None) -> float | None:
    if not (previous and previous.cpu_ticks and reading.cpu_ticks):
        return None
    busy, total = (
        new - old for new, old in zip(reading.cpu_ticks, previous.cpu_ticks, strict=True)
    )
    return round(100 * busy / total, 1) if total > 0 and 0 <= busy <= total else None


def _gpu_sample(device: Device, reading: NodeReading) -> GpuSample:
    """Of a command only the program's name is kept, since its arguments may hold secrets."""
    processes = (
        ProcessSample(
            user=None if (owner := owner_of(process, reading)) == UNKNOWN_USER else owner,
            program=(process.program or "")[:_LONGEST_NAME] or None,
            memory_mib=process.memory_mib,
        )
        for process in device.processes or ()
    )
    return GpuSample(
        id=device.id,
        utilization_pct=device.utilization_pct,
        memory_used_mib=device.memory_used_mib,
        power_w=device.power_w,
        temperature_c=device.temperature_c,
        processes=None if device.processes is None else largest(processes),
    )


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
    spot: GpuOccupancy, period: Span, holds: Edges, price: float | None, sharing: int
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
