"""Chrome trace JSON, as PyTorch's profiler (Kineto) and hive's sampler write it."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from hive.core import InputError
from hive.profiler.formats.chunks import EventBatches
from hive.profiler.formats.errors import NotATraceError
from hive.profiler.trace import Kind, Trace, TraceBuilder

SAMPLED_VERSION = 1

_MAX_US = 2.0**62
_NCCL = re.compile("nccl.*Kernel")
_COPIES = {"gpu_memcpy", "gpu_memset", "memcpy", "memset"}
# These repeat time that other events hold, or span the whole recording.
_NOT_WORK = {"gpu_user_annotation", "cuda_sync", "cuda_profiler_range", "overhead", "trace"}

T = TypeVar("T")


class _Event(msgspec.Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: float | None = None
    dur: float | None = None


class _Distributed(msgspec.Struct):
    rank: int | None = None


class _Sampled(msgspec.Struct):
    version: int
    warnings: tuple[str, ...] = ()


class _Header(msgspec.Struct, rename="camel"):
    distributed_info: _Distributed | None = None
    hive_sampled: _Sampled | None = None


def read_kineto(read: Callable[[int], bytes], file: Path) -> Trace:
    batches, events = EventBatches(read), _Events(file)
    for batch in batches:
        events.extend(_decode(batch, list[_Event]))
    is_bare_list = batches.header.lstrip().startswith(b"[")
    if is_bare_list and not events.found:
        raise NotATraceError("it is a JSON list without trace events")
    return events.finish(_Header() if is_bare_list else _decode(batches.header, _Header))


class _Events:
    def __init__(self, file: Path) -> None:
        self.found = False
        self._trace = TraceBuilder(file)
        self._track = functools.cache(self._new_track)
        self._kind = functools.lru_cache(maxsize=2**16)(_kind_of)
        self._origin_us = 0.0
        self._has_categories = False

    def extend(self, events: list[_Event]) -> None:
        for event in events:
            if event.ph == "X" and (kind := self._kind(event.cat, event.name)) is not None:
                self._add(event, kind)

    def _add(self, event: _Event, kind: Kind) -> None:
        start, duration, on_device = event.ts, event.dur, kind > Kind.STEP
        if start is None or duration is None or not abs(start) + abs(duration) < _MAX_US:
            self._trace.skip_untimed()
            return
        # CUPTI gives a kernel the time 0 when it has lost the real one.
        if on_device and start == 0 and self._origin_us > 1e9:
            self._trace.skip_untimed()
            return
        if not self.found:
            # Microseconds since 1970 leave a float no room for a fraction.
            self.found, self._origin_us = True, start
        self._has_categories |= bool(event.cat)
        track = self._track(event.pid, event.tid, on_device)
        start_ns = round((start - self._origin_us) * 1000)
        self._trace.add(event.name or "", track, kind, start_ns, round(duration * 1000))

    def _new_track(self, process: object, thread: object, on_device: bool) -> int:
        if on_device:
            return self._trace.track(str(thread), f"GPU {process}")
        return self._trace.track(f"{process}/{thread}")

    def finish(self, header: _Header) -> Trace:
        if sampled := header.hive_sampled:
            if sampled.version > SAMPLED_VERSION:
                raise InputError("a newer hive wrote it", remedy="Upgrade hivectl-profiler.")
            self._trace.warnings += sampled.warnings
        if self.found and not self._has_categories:
            self._trace.warnings.append(
                "Its events have no categories, so all count as the host's. "
                "For JAX or TensorFlow, read the .xplane.pb file."
            )
        rank = header.distributed_info.rank if header.distributed_info else None
        return self._trace.finish(rank=rank or 0, sampled=bool(sampled))


def _kind_of(category: str | None, name: str | None) -> Kind | None:
    category, name = (category or "").lower(), name or ""
    if category == "kernel":
        return Kind.COMMUNICATION if _NCCL.match(name) else Kind.COMPUTE
    if category in _COPIES:
        return Kind.COPY
    if category in _NOT_WORK:
        return None
    return Kind.STEP if name.startswith("ProfilerStep#") else Kind.HOST


def _decode(text: bytes, shape: type[T]) -> T:
    if not text.isascii():
        text = text.decode(errors="replace").encode()
    try:
        return msgspec.json.decode(text, type=shape, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).partition(" - at ")[0]
        raise InputError(f"it is JSON, but not that of a trace ({problem})") from error
    except msgspec.DecodeError as error:
        raise InputError(f"it is not valid JSON{_near(text, error)}") from error


def _near(text: bytes, error: Exception) -> str:
    if not (found := re.search(r"\(byte (\d+)\)", str(error))):
        return ""
    place = int(found[1])
    excerpt = text[max(place - 30, 0) : place + 30].decode(errors="replace")
    return f" near `{' '.join(excerpt.split())}`"
