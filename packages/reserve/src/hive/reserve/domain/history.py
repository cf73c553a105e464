"""A node's history, as samples that are merged into longer periods as they age."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import NamedTuple

from hive.reserve.domain.spans import DAY, HOUR, moment, tick

MINUTE = HOUR // 60
MAX_PROCESSES = 16
"""How many processes a sample keeps for one GPU. Those with the most memory are kept."""


class DownsampleRule(NamedTuple):
    """A downsampling rule: samples of length `step` are merged `into` longer ones at this `age`."""

    step: int
    age: int
    into: int


DOWNSAMPLE_RULES = (
    DownsampleRule(0, 15 * MINUTE, MINUTE),
    DownsampleRule(MINUTE, DAY, 15 * MINUTE),
    DownsampleRule(15 * MINUTE, 14 * DAY, 6 * HOUR),
)
STEPS = (0, *(rule.into for rule in DOWNSAMPLE_RULES))


@dataclass(frozen=True, kw_only=True)
class ProcessSample:
    """The processes of one user's program on one GPU during a sample."""

    user: str | None = None
    program: str | None = None
    memory_mib: int | None = None
    """The most memory that one of these processes used."""
    first_seen: datetime | None = None
    """The time of the sample's first reading that showed the program."""
    last_seen: datetime | None = None
    """The time of the sample's last reading that showed the program.

    Both times are None in samples that release 0.1.0 merged, because it did not store them.
    """


@dataclass(frozen=True, kw_only=True)
class GpuSample:
    """The mean figures of one GPU during a sample. None means unknown."""

    id: str
    utilization_pct: float | None = None
    memory_used_mib: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    processes: tuple[ProcessSample, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The mean figures of a node over `readings` readings from `at` on. None means unknown."""

    at: datetime
    until: datetime | None = None
    """A time that none of its readings is later than. It is computed on loading, not stored."""
    readings: int = 1
    cpu_pct: float | None = None
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    disk_used_mib: float | None = None
    disk_total_mib: float | None = None
    gpus: tuple[GpuSample, ...] = ()


_NODE_FIELDS = ("cpu_pct", "memory_used_mib", "memory_total_mib", "disk_used_mib", "disk_total_mib")
_GPU_FIELDS = ("utilization_pct", "memory_used_mib", "power_w", "temperature_c")


def with_derived_times(sample: Sample, step: int) -> Sample:
    """Return a stored sample of length `step`, with the times that are not stored filled in."""
    if step:
        return replace(sample, until=moment(tick(sample.at) + step))
    seen = partial(replace, first_seen=sample.at, last_seen=sample.at)
    gpus = (
        replace(gpu, processes=tuple(map(seen, gpu.processes))) if gpu.processes else gpu
        for gpu in sample.gpus
    )
    return replace(sample, until=sample.at, gpus=tuple(gpus))


def downsample(samples: Iterable[Sample], step: int, origin: int = 0) -> list[Sample]:
    """Merge samples into one for each period of length `step`, counted from `origin`.

    A merged sample begins with its first reading, which may be long after its period begins.
    """
    in_order = sorted(samples, key=lambda sample: sample.at)
    periods = groupby(in_order, lambda sample: max(tick(sample.at) - origin, 0) // step)
    return [merged(list(group)) for _, group in periods]


def merged(samples: Sequence[Sample]) -> Sample:
    """Merge samples, which must be sorted by time, into one that has their weighted means."""
    by_gpu = defaultdict(list)
    for sample in samples:
        for gpu in sample.gpus:
            by_gpu[gpu.id].append((gpu, sample.readings))
    return Sample(
        at=samples[0].at,
        until=max(filter(None, (sample.until for sample in samples)), default=None),
        readings=sum(sample.readings for sample in samples),
        gpus=tuple(
            GpuSample(id=gpu_id, processes=_processes(weighted), **_means(weighted, _GPU_FIELDS))
            for gpu_id, weighted in by_gpu.items()
        ),
        **_means([(sample, sample.readings) for sample in samples], _NODE_FIELDS),
    )


def largest(processes: Iterable[ProcessSample]) -> tuple[ProcessSample, ...]:
    """Merge processes into one for each user's program, and return those with the most memory.

    The processes must be sorted by time.
    """
    programs = defaultdict(list)
    for process in processes:
        programs[process.user, process.program].append(process)
    combined = (
        replace(max(same, key=_memory), first_seen=same[0].first_seen, last_seen=same[-1].last_seen)
        for same in programs.values()
    )
    return tuple(sorted(combined, key=_memory, reverse=True))[:MAX_PROCESSES]


def _memory(process: ProcessSample) -> int:
    return process.memory_mib or 0


def _processes(gpus: Sequence[tuple[GpuSample, int]]) -> tuple[ProcessSample, ...] | None:
    known = [gpu.processes for gpu, _ in gpus if gpu.processes is not None]
    return largest(process for processes in known for process in processes) if known else None


def _means(weighted: Sequence[tuple[object, int]], names: Iterable[str]) -> dict[str, float | None]:
    means: dict[str, float | None] = {}
    for name in names:
        known = [(v, weight) for item, weight in weighted if (v := getattr(item, name)) is not None]
        total = sum(weight for _, weight in known)
        means[name] = round(sum(v * weight for v, weight in known) / total, 1) if known else None
    return means
