"""A node's past, in samples that cover ever longer times as they age."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import NamedTuple

from hive.reserve.domain.spans import DAY, HOUR, moment, tick

MINUTE = HOUR // 60
MOST_PROCESSES = 16
"""Of one GPU in one sample. Those with most memory stay."""


class Thinning(NamedTuple):
    """Samples of this `step`, once they are `age` old, are merged `into` longer ones."""

    step: int
    age: int
    into: int


THINNINGS = (
    Thinning(0, 15 * MINUTE, MINUTE),
    Thinning(MINUTE, DAY, 15 * MINUTE),
    Thinning(15 * MINUTE, 14 * DAY, 6 * HOUR),
)
STEPS = (0, *(thinning.into for thinning in THINNINGS))


@dataclass(frozen=True, kw_only=True)
class ProcessSample:
    user: str | None = None
    program: str | None = None
    memory_mib: int | None = None
    """The most that one such process had."""
    first_seen: datetime | None = None
    last_seen: datetime | None = None
    """The times of the first and the last of the sample's readings that had it.

    They are None where release 0.1.0 merged those readings, and kept no such time.
    """


@dataclass(frozen=True, kw_only=True)
class GpuSample:
    id: str
    utilization_pct: float | None = None
    memory_used_mib: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    processes: tuple[ProcessSample, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The means of so many `readings` from `at` on. None is unknown."""

    at: datetime
    until: datetime | None = None
    """No reading of it is later than this. It is not stored, but set when a sample is read."""
    readings: int = 1
    cpu_pct: float | None = None
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    disk_used_mib: float | None = None
    disk_total_mib: float | None = None
    gpus: tuple[GpuSample, ...] = ()


_OF_NODE = ("cpu_pct", "memory_used_mib", "memory_total_mib", "disk_used_mib", "disk_total_mib")
_OF_GPU = ("utilization_pct", "memory_used_mib", "power_w", "temperature_c")


def as_read(sample: Sample, step: int) -> Sample:
    """Return a stored sample of this length with the times that follow from its own."""
    if step:
        return replace(sample, until=moment(tick(sample.at) + step))
    seen = partial(replace, first_seen=sample.at, last_seen=sample.at)
    gpus = (
        replace(gpu, processes=tuple(map(seen, gpu.processes))) if gpu.processes else gpu
        for gpu in sample.gpus
    )
    return replace(sample, until=sample.at, gpus=tuple(gpus))


def thinned(samples: Iterable[Sample], step: int, origin: int = 0) -> list[Sample]:
    """Merge the samples of each period of this length from the origin on into one.

    It begins when the first of them does, which may be long after the period's own start.
    """
    in_order = sorted(samples, key=lambda sample: sample.at)
    periods = groupby(in_order, lambda sample: max(tick(sample.at) - origin, 0) // step)
    return [merged(list(own)) for _, own in periods]


def merged(samples: Sequence[Sample]) -> Sample:
    """Merge samples that are in the order of their times."""
    by_gpu = defaultdict(list)
    for sample in samples:
        for gpu in sample.gpus:
            by_gpu[gpu.id].append((gpu, sample.readings))
    return Sample(
        at=samples[0].at,
        until=max(filter(None, (sample.until for sample in samples)), default=None),
        readings=sum(sample.readings for sample in samples),
        gpus=tuple(
            GpuSample(id=gpu_id, processes=_processes(own), **_means(own, _OF_GPU))
            for gpu_id, own in by_gpu.items()
        ),
        **_means([(sample, sample.readings) for sample in samples], _OF_NODE),
    )


def largest(processes: Iterable[ProcessSample]) -> tuple[ProcessSample, ...]:
    """Merge processes, which are in the order of their times, into one for each user's program."""
    programs = defaultdict(list)
    for process in processes:
        programs[process.user, process.program].append(process)
    found = (
        replace(max(own, key=_memory), first_seen=own[0].first_seen, last_seen=own[-1].last_seen)
        for own in programs.values()
    )
    return tuple(sorted(found, key=_memory, reverse=True))[:MOST_PROCESSES]


def _memory(process: ProcessSample) -> int:
    return process.memory_mib or 0


def _processes(gpus: Sequence[tuple[GpuSample, int]]) -> tuple[ProcessSample, ...] | None:
    known = [gpu.processes for gpu, _ in gpus if gpu.processes is not None]
    return largest(process for processes in known for process in processes) if known else None


def _means(weighted: Sequence[tuple[object, int]], names: Iterable[str]) -> dict[str, float | None]:
    means: dict[str, float | None] = {}
    for name in names:
        known = [(v, weight) for one, weight in weighted if (v := getattr(one, name)) is not None]
        total = sum(weight for _, weight in known)
        means[name] = round(sum(v * weight for v, weight in known) / total, 1) if known else None
    return means
