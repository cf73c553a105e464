"""A node's past, in samples that cover ever longer times as they age."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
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
    readings: int = 1
    cpu_pct: float | None = None
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    disk_used_mib: float | None = None
    disk_total_mib: float | None = None
    gpus: tuple[GpuSample, ...] = ()


_OF_NODE = ("cpu_pct", "memory_used_mib", "memory_total_mib", "disk_used_mib", "disk_total_mib")
_OF_GPU = ("utilization_pct", "memory_used_mib", "power_w", "temperature_c")


def thinned(samples: Iterable[Sample], step: int, origin: int = 0) -> list[Sample]:
    """One for each period of this length from the origin on that has any."""
    in_order = sorted(samples, key=lambda sample: sample.at)
    periods = groupby(in_order, lambda sample: max(tick(sample.at) - origin, 0) // step)
    return [replace(merged(list(own)), at=moment(origin + n * step)) for n, own in periods]


def merged(samples: Sequence[Sample]) -> Sample:
    by_gpu = defaultdict(list)
    for sample in samples:
        for gpu in sample.gpus:
            by_gpu[gpu.id].append((gpu, sample.readings))
    return Sample(
        at=samples[0].at,
        readings=sum(sample.readings for sample in samples),
        gpus=tuple(
            GpuSample(id=gpu_id, processes=_processes(own), **_means(own, _OF_GPU))
            for gpu_id, own in by_gpu.items()
        ),
        **_means([(sample, sample.readings) for sample in samples], _OF_NODE),
    )


def largest(processes: Iterable[ProcessSample]) -> tuple[ProcessSample, ...]:
    """One for each user's program."""
    found: dict[object, ProcessSample] = {}
    for process in sorted(processes, key=lambda process: -(process.memory_mib or 0)):
        found.setdefault((process.user, process.program), process)
    return tuple(found.values())[:MOST_PROCESSES]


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
