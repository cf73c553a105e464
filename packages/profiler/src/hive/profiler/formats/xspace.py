"""Reads XSpace files (`.xplane.pb`), as JAX, TensorFlow and PyTorch/XLA write them."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hive.core import InputError
from hive.profiler.formats.builder import MAX_NS, NO_ID, Allocations, Batch, TraceBuilder
from hive.profiler.formats.kinds import device_kind, host_kind
from hive.profiler.formats.planes import ABSENT, Events, EventType, Line, Plane, Space
from hive.profiler.formats.wire import PADDING, WireReader
from hive.profiler.trace import Integers, Kind, Mask, Trace, Track

_DEVICE = re.compile(r"/device:(GPU|TPU):")
_MAIN_THREAD = re.compile(r"(python[\d.]*|main|MainThread)(/|$)")
_DISPATCH = re.compile(r"PjitFunction\(|EagerExecute|FunctionRun|ExecutorState::Process")
_GPU_ALLOCATOR = re.compile(r"GPU_(\d+)_bfc")
_TPU_CLOCK = ("device_offset_ps", "device_duration_ps")
_HOST_STATS = (
    *("correlation_id", "hlo_op", "step_num", "_r"),
    *("bytes_allocated", "allocator_name", "index_on_host"),
)

_Describe = Callable[[EventType], tuple[str, Kind]]


def read_xspace(read: Callable[[int], bytes], file: Path) -> Trace:
    """Read an XSpace from `read`, which returns up to the given number of bytes."""
    trace = TraceBuilder(file)
    _add_space(Space(_load(read)), trace)
    return trace.finish()


def _load(read: Callable[[int], bytes]) -> WireReader:
    data = bytearray()
    # Freeing a block this large also makes glibc keep later, smaller arrays on its heap. With small
    # reads, each of those costs page faults, and the report takes half as long again.
    while more := read(2**23):
        data += more
    data += bytes(PADDING)
    return WireReader(data)


def _add_space(space: Space, trace: TraceBuilder) -> None:
    trace.warnings += space.warnings
    allocations = Allocations()
    devices = [_PlaneReader(plane, trace) for plane in space.planes if _DEVICE.match(plane.name)]
    for device in devices:
        device.add_device_work()
    hosts = (
        _PlaneReader(plane, trace) for plane in space.planes if plane.name.startswith("/host:")
    )
    steps = sum(host.add_host_work(allocations) for host in hosts)
    # Every device repeats the steps, so one source is enough.
    for device in devices:
        steps = steps or device.add_device_steps()
    trace.memory += allocations.by_device()
    trace.origin_ns = max(
        (plane.stat_value("profile_start_time") for plane in space.planes), default=0
    )
    # Planes refer back to their space, which would keep the file's bytes in memory.
    space.planes.clear()
    if space.wire.damaged:
        if not trace.events:
            raise InputError(
                "it is cut off or damaged, and holds no whole event", remedy="Capture again."
            )
        trace.warnings.append(
            "It is cut off or damaged, and was read as far as it goes. Whole threads or devices, "
            "and the names of ops, may be missing, so that totals and findings can mislead."
        )


class _Names(dict[int, tuple[int, Kind]]):
    """Caches the name and kind of each event type, which are worked out on first use."""

    def __init__(self, plane: Plane, trace: TraceBuilder, describe: _Describe) -> None:
        self.types = plane.event_types()
        self._space, self._trace, self._describe = plane.space, trace, describe

    def __missing__(self, key: int) -> tuple[int, Kind]:
        if key not in self.types:
            self._space.count_parts(1)
        name, kind = self._describe(self.types.get(key) or EventType(f"unnamed op {key}"))
        self[key] = self._trace.name(name), kind
        return self[key]

    def look_up(self, events: Events) -> tuple[Integers, Integers]:
        keys, indexes = _distinct(events.type)
        name, kind = np.array([self[key] for key in keys.tolist()], np.int64).T
        return name[indexes], kind[indexes]


class _PlaneReader:
    def __init__(self, plane: Plane, trace: TraceBuilder) -> None:
        self._plane, self._trace = plane, trace

    def add_device_work(self) -> None:
        """Add the events of streams and XLA ops. The other lines show the same time again."""
        on_tpu = "TPU" in self._plane.name
        names = _Names(self._plane, self._trace, _tpu_op if on_tpu else _kernel)
        for line in self._plane.lines():
            if line.name.startswith("Stream #") or (on_tpu and line.name == "XLA Ops"):
                track = Track(line.name, self._plane.name)
                for events in line.events(("correlation_id", *_TPU_CLOCK)):
                    self._add(line, track, events, *names.look_up(events))

    def add_device_steps(self) -> int:
        before = self._trace.events
        for line in self._plane.lines():
            if line.name == "Steps":
                names = _Names(self._plane, self._trace, lambda step: (step.name, Kind.STEP))
                for events in line.events(()):
                    self._add(
                        line, Track(line.name, self._plane.name), events, *names.look_up(events)
                    )
                break
        return self._trace.events - before

    def add_host_work(self, allocations: Allocations) -> int:
        """Add the host's events and allocations, and return the number of steps among them."""
        steps, names = 0, _Names(self._plane, self._trace, _host_event)
        for line in self._plane.lines():
            track = Track(line.name, main=bool(_MAIN_THREAD.match(line.name)))
            for events in line.events(_HOST_STATS):
                name, kind = names.look_up(events)
                is_op = _has(events, "correlation_id") | _has(events, "hlo_op")
                kind[is_op & (kind == Kind.HOST)] = Kind.OP
                self._mark_steps(events, names, name, kind)
                steps += int((kind == Kind.STEP).sum())
                self._add(line, track, events, name, kind)
                self._add_allocations(line, events, allocations)
        return steps

    def _mark_steps(self, events: Events, names: _Names, name: Integers, kind: Integers) -> None:
        for row in np.flatnonzero(_has(events, "step_num") & (_stat(events, "_r") > 0)):
            self._plane.space.count_parts(1)
            label = names.types.get(int(events.type[row]), EventType("step")).name
            name[row] = self._trace.name(f"{label}#{events.stats['step_num'][row]}")
            kind[row] = Kind.STEP

    def _add_allocations(self, line: Line, events: Events, allocations: Allocations) -> None:
        if not len(rows := np.flatnonzero(_has(events, "bytes_allocated"))):
            return
        times = line.timestamp_ns + events.offset_ps[rows] / 1000
        sizes, allocators, indexes = (
            _stat(events, stat)[rows]
            for stat in ("bytes_allocated", "allocator_name", "index_on_host")
        )
        owners = np.where(indexes == ABSENT, allocators, indexes)
        records = np.column_stack([times, sizes, np.zeros_like(times)])
        for owner in np.unique(owners).tolist():
            self._plane.space.count_parts(10)
            selected = owners == owner
            on_tpu = indexes[selected][0] != ABSENT
            device = f"/device:TPU:{owner}" if on_tpu else self._allocator(owner)
            allocations.records_for(device).frombytes(records[selected].tobytes())

    def _allocator(self, key: int) -> str:
        name = self._plane.texts.get(key, "unnamed allocator")
        return f"/device:GPU:{gpu[1]}" if (gpu := _GPU_ALLOCATOR.fullmatch(name)) else name

    def _add(
        self, line: Line, track: Track, events: Events, name: Integers, kind: Integers
    ) -> None:
        offset, duration = events.offset_ps, events.duration_ps
        base = np.array(min(max(line.timestamp_ns, -2 * MAX_NS), 2 * MAX_NS))
        # These are on the TPU's own clock, which XProf's totals use too.
        if events.stats.keys() >= set(_TPU_CLOCK):
            own_offset, own_duration = (events.stats[stat] for stat in _TPU_CLOCK)
            own = (own_offset != ABSENT) & (own_duration != ABSENT)
            offset, duration = np.where(own, [own_offset, own_duration], [offset, duration])
            base = np.where(own, 0, base)
        # Both ends are rounded, so that events which touch or nest still do.
        start, end = (offset + 500) // 1000, (offset + duration + 500) // 1000
        number = np.full_like(start, self._trace.track(line.position, track))
        correlation = np.maximum(_stat(events, "correlation_id"), NO_ID)
        batch = Batch(name, number, kind, base + start, end - start, correlation)
        self._trace.add(batch, events.occurrences == 0)


def _distinct(keys: Integers) -> tuple[Integers, Integers]:
    """Do what `np.unique` with the inverse does, but without sorting the usual small keys."""
    if keys.min() < 0 or keys.max() > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    used = np.bincount(keys) > 0
    return np.flatnonzero(used), (np.cumsum(used) - 1)[keys]


def _stat(events: Events, name: str) -> Integers:
    return events.stats[name] if name in events.stats else np.full_like(events.type, ABSENT)


def _has(events: Events, name: str) -> Mask:
    present: Mask = _stat(events, name) != ABSENT
    return present


def _kernel(kernel: EventType) -> tuple[str, Kind]:
    return kernel.name, device_kind(kernel.name)


def _tpu_op(op: EventType) -> tuple[str, Kind]:
    """Prefer a TPU op's short display name, since its name is its whole HLO text."""
    return op.display_name or op.name, device_kind(op.category or op.name)


def _host_event(event: EventType) -> tuple[str, Kind]:
    otherwise = Kind.OP if _DISPATCH.match(event.name) else Kind.HOST
    return event.name, host_kind(event.name, otherwise=otherwise)
