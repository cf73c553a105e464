"""Reads Chrome trace JSON, as PyTorch's profiler (Kineto) and hive's sampler write it."""

import functools
import math
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from hive.core import DamagedDataError, InputError, NewerFormatError, parse_versioned_json
from hive.profiler.formats.builder import (
    MAX_NS,
    NO_ID,
    Allocations,
    Batch,
    TraceBuilder,
    check_event_count,
)
from hive.profiler.formats.errors import NotATraceError
from hive.profiler.formats.json_chunks import EventBatches, try_decode, try_repair
from hive.profiler.formats.kinds import device_kind, host_kind
from hive.profiler.trace import Kind, Trace, Track

SAMPLED_VERSION = 1

_VIEWER_LIMIT = 1_000_000
_COPIES = {"gpu_memcpy", "gpu_memset", "memcpy", "memset"}
_OPS = {"cpu_op", "operator", "cuda_runtime", "cuda_driver", "runtime"}
# These repeat time that other events hold, or span the whole recording.
_NOT_WORK = {"gpu_user_annotation", "cuda_sync", "cuda_profiler_range", "overhead", "trace"}
_METADATA_EVENTS = {"[memory]", "thread_name"}
_SKIPPED = -1

_Id = int | float | str | None
_Identity = tuple[str | None, str | None, _Id, _Id]


class _Arguments(msgspec.Struct, gc=False, frozen=True):
    correlation: Annotated[int, msgspec.Meta(ge=NO_ID, le=2**63 - 1)] = NO_ID
    name: object = None
    device_type: _Id = msgspec.field(name="Device Type", default=None)
    device_id: _Id = msgspec.field(name="Device Id", default=None)
    change: float = msgspec.field(name="Bytes", default=0)
    allocated: float | None = msgspec.field(name="Total Allocated", default=None)
    reserved: float = msgspec.field(name="Total Reserved", default=0)


class _Event(msgspec.Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: _Id = None
    tid: _Id = None
    ts: float | None = None
    dur: float | None = None
    args: _Arguments | None = None


class _Distributed(msgspec.Struct):
    rank: Annotated[int, msgspec.Meta(ge=-1, lt=2**31)] | None = None
    world_size: Annotated[int, msgspec.Meta(ge=-1, lt=2**31)] | None = None


class _Header(msgspec.Struct, rename="camel"):
    distributed_info: _Distributed | None = None
    hive_sampled: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    base_time_nanoseconds: int = 0


def read_kineto(read: Callable[[int], bytes], file: Path) -> Trace:
    """Read a JSON trace from `read`, which returns up to the given number of bytes."""
    trace, batches = TraceBuilder(file), EventBatches(read, _Event)
    events = _EventReader(trace)
    for batch in batches:
        if batches.is_bare_list and not trace.events and not any(event.ph for event in batch):
            break
        events.add(batch)
    _report_damage(batches, trace)
    events.finish()
    header = _Header() if batches.is_bare_list else _header(batches.header, trace)
    if sampled := bytes(header.hive_sampled) not in (b"", b"null"):
        trace.warnings += _sampler_warnings(bytes(header.hive_sampled))
    trace.origin_ns += header.base_time_nanoseconds
    job = header.distributed_info or _Distributed()
    return trace.finish(
        rank=None if job.rank is None or job.rank < 0 else job.rank,
        world_size=job.world_size,
        sampled=sampled,
        process=None if sampled else events.processes(),
    )


def _sampler_warnings(hive_sampled: bytes) -> list[str]:
    """Check the version of the header that hive's sampler wrote, and return its warnings."""

    def parse(fields: dict[str, Any]) -> list[str]:
        return msgspec.convert(fields.get("warnings", []), list[str])

    try:
        return parse_versioned_json(
            hive_sampled, SAMPLED_VERSION, parse, source="Its hiveSampled field"
        )
    except NewerFormatError as error:
        raise InputError("a newer hive wrote it", remedy="Upgrade hivectl-profiler.") from error
    except DamagedDataError as error:
        return [error.message]


def _report_damage(batches: EventBatches[_Event], trace: TraceBuilder) -> None:
    if not trace.events:
        if batches.is_bare_list:
            raise NotATraceError("it is a JSON list without trace events")
        if batches.cut_off or batches.lost:
            raise InputError(
                "it is cut off or damaged, and holds no whole event", remedy="Capture again."
            )
    if batches.cut_off:
        trace.warnings.append(
            "It is cut off, and was read as far as it goes. Whole threads or devices may be "
            "missing, so that totals and findings can mislead."
        )
    trace.count_warning(
        "Events with invalid JSON, such as a quote, a backslash or a stray byte in a name, "
        "were repaired",
        batches.repaired,
    )
    trace.count_warning("Events that were damaged beyond repair were left out", batches.lost)


def _header(text: bytes, trace: TraceBuilder) -> _Header:
    if header := try_decode(text, _Header):
        return header
    if header := try_repair(text, _Header):
        trace.warnings.append("The fields around its events held invalid JSON, and were repaired.")
        return header
    trace.warnings.append("The fields around its events are cut off or damaged.")
    return try_decode(text.partition(b'"traceEvents"')[0] + b'"":0}', _Header) or _Header()


@functools.lru_cache(maxsize=256)
def _device_name(device_type: _Id, number: _Id) -> str:
    return "CPU" if device_type == 0 else f"GPU {number}"


class _Identities(dict[_Identity, int]):
    """Numbers each distinct category, name, process and thread.

    An event then costs one dictionary look-up and no Python call.
    """

    def __init__(self, trace: TraceBuilder) -> None:
        self.table = np.empty((1024, 3), np.int64)
        """The name, track and kind of each identity."""
        self.threads: dict[str, int] = {}
        self._trace = trace

    def __missing__(self, identity: _Identity) -> int:
        category, name, process, thread = identity
        number = self[identity] = len(self)
        if number == len(self.table):
            self.table = np.concatenate([self.table, self.table])
        if (kind := _kind_of((category or "").lower(), name or "")) is None:
            self.table[number] = _SKIPPED
        else:
            track = self._track(str(process), str(thread), kind)
            self.table[number] = self._trace.name(name or ""), track, kind
        return number

    def _track(self, process: str, thread: str, kind: Kind) -> int:
        if kind >= Kind.COMPUTE:
            track = Track(f"stream {thread.removeprefix('stream ')}", f"GPU {process}")
            return self._trace.track(track, track)
        key = f"{process}/{thread}"
        self.threads[key] = self._trace.track(key, Track(key, main=process == thread))
        return self.threads[key]


class _EventReader:
    def __init__(self, trace: TraceBuilder) -> None:
        self._trace = trace
        self._identities = _Identities(trace)
        self._allocations = Allocations()
        self._thread_names: dict[str, str] = {}
        self._origin_us: float | None = None
        self._seen = 0

    def add(self, events: list[_Event]) -> None:
        self._seen += len(events)
        check_event_count(self._seen)
        if self._origin_us is None:
            self._choose_origin(events)
        self._add_spans([event for event in events if event.ph == "X"])
        for event in [event for event in events if event.name in _METADATA_EVENTS]:
            if event.name == "[memory]":
                self._add_allocation(event)
            elif event.args and isinstance(event.args.name, str):
                self._thread_names[f"{event.pid}/{event.tid}"] = event.args.name

    def _choose_origin(self, events: list[_Event]) -> None:
        """Count times from the first event, since a float cannot hold nanoseconds since 1970."""
        times = (event.ts for event in events if event.ts and abs(event.ts) < MAX_NS / 1000)
        if (first := next(times, None)) is not None and not self._trace.events:
            self._origin_us = math.floor(first)
            self._trace.origin_ns = math.floor(first) * 1000
            self._trace.zero_ns = -self._trace.origin_ns

    def _add_spans(self, events: list[_Event]) -> None:
        identities = map(attrgetter("cat", "name", "pid", "tid"), events)
        numbers = np.fromiter(map(self._identities.__getitem__, identities), np.intp, len(events))
        name, track, kind = self._identities.table[numbers].T
        start = np.fromiter([event.ts for event in events], float, len(events))
        duration = np.fromiter([event.dur for event in events], float, len(events))
        correlation = np.array(
            [event.args.correlation if event.args else NO_ID for event in events], np.int64
        )
        timed = (abs(start) < MAX_NS / 1000) & (abs(duration) < MAX_NS / 1000)
        times = np.where(timed, [start - (self._origin_us or 0), duration], 0)
        start_ns, duration_ns = np.rint(times * 1000).astype(np.int64)
        start_ns[start == 0] = self._trace.zero_ns
        work = kind != _SKIPPED
        columns = (name, track, kind, start_ns, duration_ns, correlation)
        self._trace.add(Batch(*(column[work] for column in columns)), timed[work])

    def _add_allocation(self, event: _Event) -> None:
        if (arguments := event.args) is None or event.ts is None:
            return
        change = arguments.allocated is None
        records = self._allocations.records_for(
            _device_name(arguments.device_type, arguments.device_id), change
        )
        size = arguments.change if arguments.allocated is None else arguments.allocated
        records.extend(((event.ts - (self._origin_us or 0)) * 1000, size, arguments.reserved))

    def processes(self) -> str:
        """Return the ids of the host's processes, which tell one run's traces from another's."""
        ids = {key.partition("/")[0] for key in self._identities.threads}
        # PyTorch files some Python threads, such as tqdm's, under 0, and they come and go.
        return ",".join(sorted(ids - {"0"} or ids))

    def finish(self) -> None:
        trace = self._trace
        trace.memory += self._allocations.by_device()
        for key, number in self._identities.threads.items():
            if name := self._thread_names.get(key):
                main = trace.tracks[number].main or "MainThread" in name
                trace.tracks[number] = Track(name, main=main)
        if trace.events and not any(category for category, *_ in self._identities):
            trace.warnings.append(
                "Its events have no categories, so all count as the host's. "
                "For JAX or TensorFlow, read the .xplane.pb file."
            )
            if trace.events == _VIEWER_LIMIT:
                trace.warnings.append("It ends at a million events, where a viewer's export stops.")


def _kind_of(category: str, name: str) -> Kind | None:
    if category == "kernel":
        is_collective = "ccl" in name and device_kind(name) == Kind.COMMUNICATION
        return Kind.COMMUNICATION if is_collective else Kind.COMPUTE
    if category in _COPIES:
        return Kind.COPY
    if category in _NOT_WORK:
        return None
    return host_kind(name, otherwise=Kind.OP if category in _OPS else Kind.HOST)
