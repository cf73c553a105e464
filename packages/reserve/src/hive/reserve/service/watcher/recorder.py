"""Stores the watcher's readings: for other processes, as history, and as GPU time for reports."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta

from hive.core import Device, NodeReading
from hive.reserve.domain.availability import Holder
from hive.reserve.domain.history import GpuSample, ProcessSample, Sample, largest
from hive.reserve.domain.nodes import UNKNOWN_USER, Gpu
from hive.reserve.domain.notices import plain
from hive.reserve.domain.reports import NOBODY, QUARTER, UsageKey, UsageTotals
from hive.reserve.domain.spans import Edges, Span, gaps, overlap, paired, span, tick
from hive.reserve.domain.watcher import LatestReading
from hive.reserve.service.bookings.planner import first_holders
from hive.reserve.service.nodes.catalog import sync_catalog
from hive.reserve.service.nodes.fleet import Fleet
from hive.reserve.service.nodes.gpu_status import (
    Occupant,
    ambiguous_ids,
    gpu_of,
    occupants,
    owner_of,
)
from hive.reserve.service.reports import gpu_prices
from hive.reserve.store.database import Transaction
from hive.reserve.store.reports import Merge


@dataclass(frozen=True, kw_only=True)
class GpuOccupancy:
    """A GPU or a MIG slice whose processes are known."""

    gpu: Gpu
    reading: NodeReading
    occupants: list[Occupant]
    holder: Holder | None


def gpu_occupancy(
    tx: Transaction, readings: Collection[NodeReading], ignored: Collection[str]
) -> dict[str, GpuOccupancy]:
    """Return each GPU's processes and holder by its id, so a machine with two names counts once.

    An id that two machines report is left out. Otherwise the processes on one machine would be
    compared with a booking on the other.
    """
    ambiguous = set(ambiguous_ids(readings))
    holders = first_holders(tx, (tick(tx.now), tick(tx.now) + 1))
    return {
        device.id: GpuOccupancy(
            gpu=gpu_of(device, reading.node),
            reading=reading,
            occupants=occupants(device, reading, ignored),
            holder=holders.get(device.id),
        )
        for reading in readings
        for device in reading.devices
        if device.processes is not None and not device.error and not device.mig_enabled
        if device.id not in ambiguous
    }


NOTICES_KEPT = timedelta(days=30)
_MAX_PROGRAM_LENGTH = 100


def next_history_merge(tx: Transaction) -> Merge | None:
    """Work out the next thinning of old samples, which needs no write lock."""
    return tx.history.next_merge()


def apply_history_merge(tx: Transaction, merge: Merge) -> None:
    """Store what `next_history_merge` has worked out."""
    tx.history.apply(merge)


def prune_some_records(tx: Transaction, keep: timedelta) -> bool:
    """Delete or thin one batch of old history, usage or notices. Return whether there was any."""
    before = tick(tx.now - keep)
    return (
        tx.history.delete_batch(before)
        or tx.usage.delete_batch(before)
        or tx.usage.downsample_batch()
        or tx.notices.delete_batch(tx.now - NOTICES_KEPT)
    )


def record_readings(
    tx: Transaction,
    fleet: Fleet,
    saved: Mapping[str, LatestReading],
    latest: Mapping[str, LatestReading],
) -> None:
    """Store the readings in `latest` that are not in `saved`, with their history and usage."""
    changed = {
        node_id: entry for node_id, entry in latest.items() if entry is not saved.get(node_id)
    }
    before = {node_id: saved.get(node_id, LatestReading()) for node_id in changed}
    new = {
        node_id: entry.reading
        for node_id, entry in changed.items()
        if entry.reading and entry.reading is not before[node_id].reading
    }
    if not all(_same_devices(reading, before[node_id].reading) for node_id, reading in new.items()):
        sync_catalog(tx, fleet.probe())
    tx.readings.save(changed)
    tx.readings.keep_only(latest.keys())
    # A reading covers the time since the previous one, unless the node went unwatched in between.
    earlier = {node_id: before[node_id].fresh(reading.taken_at) for node_id, reading in new.items()}
    tx.history.add(
        {node_id: _sample(reading, earlier[node_id]) for node_id, reading in new.items()}
    )
    periods = {
        node_id: span(previous.taken_at, new[node_id].taken_at)
        for node_id, previous in earlier.items()
        if previous
    }
    record_usage(tx, new.values(), periods, fleet.ignored_processes)


def _same_devices(current: NodeReading, previous: NodeReading | None) -> bool:
    def facts(reading: NodeReading) -> Collection[object]:
        return [
            reading.node,
            reading.error,
            *((device.id, device.name, device.error) for device in reading.devices),
        ]

    return previous is not None and facts(current) == facts(previous)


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
    """Sample a GPU. Only a program's name is kept, since its arguments may hold secrets."""
    processes = (
        ProcessSample(
            user=None if (owner := owner_of(process, reading)) == UNKNOWN_USER else owner,
            program=(process.program or "")[:_MAX_PROGRAM_LENGTH] or None,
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
    """Add the GPU time that the readings show. `periods` has the time each covers, by node id."""
    if not periods:
        return
    catalog, occupancies = tx.nodes.catalog(), gpu_occupancy(tx, readings, ignored).values()
    prices = gpu_prices((reading.node for reading in readings), catalog)
    starts, ends = zip(*periods.values(), strict=True)
    own_holds = tx.holds.edges((min(starts), max(ends)))
    holds = catalog.shared_with_relatives(own_holds)
    # A GPU that is booked whole counts once, however many slices it has.
    slices = Counter(
        parent for occupancy in occupancies if own_holds.get(parent := occupancy.gpu.parent or "")
    )
    quarters = defaultdict[int, defaultdict[UsageKey, UsageTotals]](
        lambda: defaultdict(UsageTotals)
    )
    for occupancy in (occupancy for occupancy in occupancies if occupancy.gpu.node_id in periods):
        gpu = occupancy.gpu
        held, price = holds.get(gpu.id, []), prices.get(gpu.node_id)
        for piece in _by_quarter(periods[gpu.node_id]):
            totals = quarters[piece[0] // QUARTER]
            for user, usage in _usage_by_user(
                occupancy, piece, held, price, slices[gpu.parent or ""] or 1
            ):
                totals[UsageKey(user, gpu.node_id, gpu.simulated)].add(usage)
    for quarter, totals in quarters.items():
        tx.usage.add(totals, at=quarter * QUARTER)


def _by_quarter(period: Span) -> Iterator[Span]:
    start, end = period
    while start < end:
        cut = min(start - start % QUARTER + QUARTER, end)
        yield start, cut
        start = cut


def _usage_by_user(
    occupancy: GpuOccupancy, period: Span, holds: Edges, price: float | None, sharing: int
) -> Iterator[tuple[str, UsageTotals]]:
    """Yield each user's time on one GPU or slice. `sharing` slices share the same hold.

    A process with an unknown owner on a booked GPU counts as the holder's.
    """
    owners = {plain(occupant.owner) for occupant in occupancy.occupants}
    if not owners and (free := sum(end - start for start, end in gaps(paired(holds), period))):
        yield NOBODY, UsageTotals.idling(free, price)
    if holder := occupancy.holder:
        own = owners & {holder.user, UNKNOWN_USER}
        if held := overlap(period, span(holder.start, holder.end)) // sharing:
            hourly = price and price * sharing
            yield holder.user, UsageTotals(used=held) if own else UsageTotals.idling(held, hourly)
        owners -= own
    for owner in owners:
        yield owner, UsageTotals(unbooked=(period[1] - period[0]) // len(owners))
