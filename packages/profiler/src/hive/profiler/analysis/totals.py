"""Where the time went: by device, by step and by op."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hive.core import InputError
from hive.profiler.analysis.intervals import covered, nested_times
from hive.profiler.trace import Integers, Kind, Mask, Profile, Trace


@dataclass(frozen=True, kw_only=True)
class DeviceTotals:
    name: str
    rank: int | None
    file: Path
    events: int
    span_us: float
    idle_us: float
    compute_us: float
    comm_us: float
    copy_us: float
    overlap_pct: float | None
    """The share of communication that compute hid. None without communication."""


@dataclass(frozen=True, kw_only=True)
class Step:
    rank: int | None
    name: str
    duration_us: float


@dataclass(frozen=True, kw_only=True)
class OpTotals:
    name: str
    total_us: float
    self_us: float
    calls: int | None
    """None for a sampled function, whose calls are not seen."""


@dataclass(frozen=True, kw_only=True)
class Report:
    sampled: bool
    """Whether any of the times are estimates from stack samples."""
    devices: tuple[DeviceTotals, ...]
    steps: tuple[Step, ...]
    top_ops: tuple[OpTotals, ...]
    """By total time over all devices, or over the host if there are none."""
    host_ops: tuple[OpTotals, ...]
    """By self time over the host."""
    warnings: tuple[str, ...]


def analyze(profile: Profile, *, top: int = 15) -> Report:
    """Total what `read` gave. `top` is the most ops to list."""
    if top < 1:
        raise InputError(f"The number of ops to list cannot be {top}.", remedy="Give 1 or more.")
    traces = profile.traces
    host_ops = _merged(op for trace in traces for op in _host_ops(trace))
    device_ops = _merged(op for trace in traces for op in _device_ops(trace))
    return Report(
        sampled=any(trace.sampled for trace in traces),
        devices=tuple(device for trace in traces for device in _devices(trace)),
        steps=tuple(step for trace in traces for step in _steps(trace)),
        top_ops=_largest(device_ops or host_ops, top, lambda op: (op.total_us, op.self_us)),
        host_ops=_largest(host_ops, top, lambda op: (op.self_us, op.total_us)),
        warnings=(*profile.warnings, *(f"{t.file}: {text}" for t in traces for text in t.warnings)),
    )


def _devices(trace: Trace) -> Iterator[DeviceTotals]:
    names = {track.device for track in trace.tracks if track.device}
    for name in sorted(names, key=lambda name: (len(name), name)):
        if (work := trace.on(name)).any():
            yield _device(trace, name, work)


def _device(trace: Trace, name: str, work: Mask) -> DeviceTotals:
    start, end, kind = trace.start_ns[work], trace.end_ns[work], trace.kind[work]

    def busy_with(*kinds: Kind) -> int:
        chosen = np.isin(kind, kinds)
        return covered(start[chosen], end[chosen])

    span = int(end.max()) - int(start.min())
    compute, comm = busy_with(Kind.COMPUTE), busy_with(Kind.COMMUNICATION)
    overlap = compute + comm - busy_with(Kind.COMPUTE, Kind.COMMUNICATION)
    return DeviceTotals(
        name=name,
        rank=trace.rank,
        file=trace.file,
        events=len(kind),
        span_us=span / 1000,
        idle_us=(span - covered(start, end)) / 1000,
        compute_us=compute / 1000,
        comm_us=comm / 1000,
        copy_us=busy_with(Kind.COPY) / 1000,
        overlap_pct=100 * overlap / comm if comm else None,
    )


def _steps(trace: Trace) -> Iterator[Step]:
    steps = np.flatnonzero(trace.kind == Kind.STEP)
    for event in steps[np.argsort(trace.start_ns[steps], kind="stable")]:
        duration = int(trace.end_ns[event] - trace.start_ns[event])
        yield Step(
            rank=trace.rank, name=trace.names[trace.name[event]], duration_us=duration / 1000
        )


def _host_ops(trace: Trace) -> Iterator[OpTotals]:
    events = np.flatnonzero(trace.on(None))
    return _by_name(trace, events, *_nested_by_track(trace, events))


def _device_ops(trace: Trace) -> Iterator[OpTotals]:
    events = np.flatnonzero(trace.kind > Kind.STEP)
    _, own = _nested_by_track(trace, events)
    return _by_name(trace, events, trace.end_ns[events] - trace.start_ns[events], own)


def _nested_by_track(trace: Trace, events: Integers) -> tuple[Integers, Integers]:
    total, own = np.empty_like(events), np.empty_like(events)
    tracks = trace.track[events]
    order = np.argsort(tracks, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(tracks[order])) + 1):
        these = events[group]
        name = trace.name[these].astype(np.int64)
        total[group], own[group] = nested_times(name, trace.start_ns[these], trace.end_ns[these])
    return total, own


def _by_name(trace: Trace, events: Integers, total: Integers, own: Integers) -> Iterator[OpTotals]:
    name = trace.name[events]
    calls, totals, owns = np.bincount(name), np.bincount(name, total), np.bincount(name, own)
    for index in np.flatnonzero(calls):
        yield OpTotals(
            name=trace.names[index],
            total_us=float(totals[index]) / 1000,
            self_us=float(owns[index]) / 1000,
            calls=None if trace.sampled else int(calls[index]),
        )


def _merged(ops: Iterable[OpTotals]) -> list[OpTotals]:
    by_name: dict[str, OpTotals] = {}
    for op in ops:
        by_name[op.name] = _sum(by_name[op.name], op) if op.name in by_name else op
    return list(by_name.values())


def _sum(one: OpTotals, other: OpTotals) -> OpTotals:
    return OpTotals(
        name=one.name,
        total_us=round(one.total_us + other.total_us, 3),
        self_us=round(one.self_us + other.self_us, 3),
        calls=one.calls + other.calls if one.calls and other.calls else None,
    )


def _largest(
    ops: list[OpTotals], count: int, size: Callable[[OpTotals], tuple[float, float]]
) -> tuple[OpTotals, ...]:
    return tuple(sorted(ops, key=size, reverse=True)[:count])
