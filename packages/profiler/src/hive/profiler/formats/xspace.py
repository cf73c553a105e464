"""XSpace, as JAX, TensorFlow and PyTorch/XLA write it."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from hive.profiler.protos import decode
from hive.profiler.trace import Kind, Trace, TraceBuilder

_DEVICE = re.compile(r"/device:(GPU|TPU):")
# By a GPU kernel's name, or a TPU op's category. Whatever matches none is compute.
_KINDS = {
    Kind.COMMUNICATION: re.compile(
        r"(void )?[nr]ccl.*Kernel|(ragged-)?all-(reduce|gather|to-all)|reduce-scatter|collective-"
        r"|(send|recv)(-done)?$"
    ),
    Kind.COPY: re.compile(r"Mem(cpy|set)|__amd_rocclr_(copy|fill)|copy(-start|-done)?$|\w+feed$"),
    Kind.CONTROL: re.compile(r"(while|conditional|call)$"),
}


def read_xspace(data: bytes, file: Path) -> Trace:
    space, trace = decode("Space", data), TraceBuilder(file)
    trace.warnings += [*space.errors, *space.warnings]
    planes = [_Plane(plane, trace) for plane in space.planes]
    devices = [plane for plane in planes if _DEVICE.match(plane.name)]
    for device in devices:
        device.add_device_work()
    steps = sum(plane.add_host_work() for plane in planes if plane.name.startswith("/host:"))
    # Every device repeats the steps, so one source is enough.
    for device in devices:
        steps = steps or device.add_device_steps()
    return trace.finish()


class _Plane:
    def __init__(self, data: bytes, trace: TraceBuilder) -> None:
        self._plane = decode("Plane", data)
        self._trace = trace
        self.name: str = self._plane.name

    def add_device_work(self) -> None:
        """Only streams and XLA ops are read. The other lines show the same time again."""
        for line in self._lines():
            if line.name.startswith("Stream #"):
                self._add_kernels(line)
            elif line.name == "XLA Ops" and "TPU" in self.name:
                self._add_tpu_ops(line)

    def add_host_work(self) -> int:
        """Returns the number of steps among it."""
        steps, has_steps = 0, "step_num" in self._stat_names.values()
        for index, line in enumerate(self._lines()):
            track = self._trace.track(f"{self.name} {index} {line.name}")
            for event in line.events:
                name, kind = self._names.get(event.type, ""), Kind.HOST
                stats = self._stats(event) if has_steps else {}
                if "step_num" in stats and stats.get("_r"):
                    name, kind, steps = f"{name}#{stats['step_num']}", Kind.STEP, steps + 1
                self._trace.add(name, track, kind, *_timing(line, event))
        return steps

    def add_device_steps(self) -> int:
        steps = 0
        for line in self._lines():
            for event in line.events if line.name == "Steps" else ():
                track = self._trace.track(line.name, self.name)
                name = self._names.get(event.type, "")
                self._trace.add(name, track, Kind.STEP, *_timing(line, event))
                steps += 1
        return steps

    def _add_kernels(self, line: Any) -> None:
        track = self._trace.track(line.name, self.name)
        for event in line.events:
            name, kind = self._names.get(event.type, ""), self._kinds.get(event.type, Kind.COMPUTE)
            self._trace.add(name, track, kind, *_timing(line, event))

    def _add_tpu_ops(self, line: Any) -> None:
        track = self._trace.track(line.name, self.name)
        for event in line.events:
            name, kind = self._labels.get(event.type, ""), self._kinds.get(event.type, Kind.COMPUTE)
            # These are on the TPU's own clock, which XProf's totals use too.
            match self._stats(event):
                case {"device_offset_ps": int(start), "device_duration_ps": int(duration)}:
                    self._trace.add(name, track, kind, *_nanoseconds(start, duration))
                case _:
                    self._trace.add(name, track, kind, *_timing(line, event))

    def _lines(self) -> Iterator[Any]:
        return (decode("Line", line) for line in self._plane.lines)

    def _stats(self, owner: Any) -> dict[str, int | str]:
        return {self._stat_names.get(stat.type, ""): self._value(stat) for stat in owner.stats}

    def _value(self, stat: Any) -> int | str:
        if stat.reference:
            return self._stat_names.get(stat.reference, "")
        return _text(stat.text) or int(stat.signed or stat.unsigned)

    @cached_property
    def _stat_names(self) -> dict[int, str]:
        return {entry.key: _text(entry.value.name) for entry in self._plane.stat_types}

    @cached_property
    def _names(self) -> dict[int, str]:
        return {entry.key: _text(entry.value.name) for entry in self._plane.event_types}

    @cached_property
    def _labels(self) -> dict[int, str]:
        """A TPU op's name is its whole HLO text, and its display name the short one."""
        types = self._plane.event_types
        return {entry.key: _text(entry.value.display_name or entry.value.name) for entry in types}

    @cached_property
    def _kinds(self) -> dict[int, Kind]:
        return {entry.key: self._kind_of(entry.value) for entry in self._plane.event_types}

    def _kind_of(self, event_type: Any) -> Kind:
        what = str(self._stats(event_type).get("hlo_category") or _text(event_type.name))
        return next((kind for kind, names in _KINDS.items() if names.match(what)), Kind.COMPUTE)


def _timing(line: Any, event: Any) -> tuple[int, int]:
    return _nanoseconds(line.timestamp_ns * 1000 + event.offset_ps, event.duration_ps)


def _nanoseconds(start_ps: int, duration_ps: int) -> tuple[int, int]:
    """Both ends are rounded, so that events which touch or nest still do."""
    start = (start_ps + 500) // 1000
    return start, (start_ps + duration_ps + 500) // 1000 - start


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
