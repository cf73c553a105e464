"""Puts the readings in the database, for other processes, for history and for reports."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from functools import partial
from typing import NoReturn

from hive.core import Device, NodeReading
from hive.reserve.domain.devices import UNKNOWN_USER
from hive.reserve.domain.history import GpuSample, ProcessSample, Sample, largest
from hive.reserve.domain.spans import span, tick
from hive.reserve.domain.watching import Latest
from hive.reserve.monitor.usage import record_usage
from hive.reserve.monitor.watch import Watch
from hive.reserve.service.sightings import owner_of
from hive.reserve.service.stock import take_stock
from hive.reserve.store.database import Transaction

AGEING_S = 30
NOTICES_KEPT = timedelta(days=30)
_LONGEST_NAME = 100


async def record_readings(watch: Watch) -> NoReturn:
    saved: dict[str, Latest] = {}

    async def save() -> None:
        nonlocal saved
        if (latest := dict(watch.latest)) != saved:
            await watch.write(partial(record, watch, saved, latest))
            saved = latest

    await watch.repeat(save, every=watch.interval / 2)


async def age_history(watch: Watch) -> NoReturn:
    await watch.repeat(partial(age, watch), every=AGEING_S)


async def age(watch: Watch) -> None:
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
    watch: Watch, saved: Mapping[str, Latest], latest: Mapping[str, Latest], tx: Transaction
) -> None:
    changed = {key: one for key, one in latest.items() if one is not saved.get(key)}
    before = {key: saved.get(key, Latest()) for key in changed}
    new = {k: r for k, one in changed.items() if (r := one.reading) and r is not before[k].reading}
    if not all(_same_devices(reading, before[key].reading) for key, reading in new.items()):
        take_stock(tx, watch.fleet.survey())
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
