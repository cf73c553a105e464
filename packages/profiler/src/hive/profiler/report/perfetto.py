"""A profile as trace JSON, which Perfetto and chrome://tracing open."""

import gzip
import heapq
import itertools
import json
from collections.abc import Iterable, Iterator
from functools import cache
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np

from hive.core import InputError, atomic_write
from hive.profiler.analysis.wording import time_text
from hive.profiler.report.curves import outline
from hive.profiler.report.excerpt import Excerpt, excerpt_of
from hive.profiler.report.lineup import Lineup, Strip
from hive.profiler.trace import Kind, Profile

MAX_EVENTS = 1_000_000
_MAX_MEMORY_POINTS = 3_000
_CATEGORIES = {kind.value: kind.name.lower() for kind in Kind}


def write_perfetto(
    profile: Profile, file: str | PathLike[str], *, max_events: int = MAX_EVENTS
) -> tuple[str, ...]:
    """Write all ranks to one file, gzipped if its name ends in .gz. Returns warnings.

    Of a profile with more than `max_events`, it holds one stretch in full and the longest events.
    """
    if max_events < 1:
        raise InputError(f"The number of events cannot be {max_events}.", remedy="Give 1 or more.")
    path, lineup = Path(file), Lineup(profile)
    excerpt = _excerpt(lineup, max_events)
    with atomic_write(path) as draft, draft.open("wb") as output:
        if path.suffix == ".gz":
            with gzip.GzipFile(path.stem, "wb", 4, output, mtime=0) as packed:
                _write(_Records(lineup, excerpt), packed)
        else:
            _write(_Records(lineup, excerpt), output)
    return tuple(_warnings(path, lineup, excerpt, max_events))


def _excerpt(lineup: Lineup, max_events: int) -> Excerpt | None:
    """Leaves room for memory and the names of tracks, which a viewer counts as events."""
    uses = (use for source in lineup.sources for use in source.trace.memory)
    others = sum(min(len(use.time_ns), _MAX_MEMORY_POINTS) + 2 for use in uses)
    others += 4 * len(lineup.strips)
    room = max(max_events - others, max_events // 2)
    if lineup.events <= room:
        return None
    return excerpt_of(lineup.strips, in_full=room - room // 4, landmarks=room // 4)


def _warnings(path: Path, lineup: Lineup, excerpt: Excerpt | None, limit: int) -> Iterator[str]:
    if excerpt:
        start, end, cutoff = excerpt.start_ns, excerpt.end_ns, excerpt.cutoff_ns
        yield (
            f"{path} is kept within {limit:,} events, for viewers that stop there. Of "
            f"{lineup.events:,}, it holds all that start from {time_text(start / 1000)} to "
            f"{time_text(end / 1000)}, and elsewhere those over {time_text(cutoff / 1000)}."
        )
    if not lineup.one_clock:
        yield f"In {path}, recordings whose clocks lie far apart each start at 0."


def _write(records: Iterable[str], output: BinaryIO | gzip.GzipFile) -> None:
    output.write(b'{"hiveExport":{"version":1},"displayTimeUnit":"ms","traceEvents":[')
    lines, separator = iter(records), "\n"
    while batch := list(itertools.islice(lines, 10_000)):
        output.write((separator + ",\n".join(batch)).encode())
        separator = ",\n"
    output.write(b"\n]}\n")


class _Records:
    """A process for each device and each host, and a thread for each of its tracks."""

    def __init__(self, lineup: Lineup, excerpt: Excerpt | None) -> None:
        self._lineup, self._excerpt = lineup, excerpt
        # One series for both, since Perfetto takes a thread with its process's id for the main one.
        self._ids = itertools.count(1)
        self._quoted = cache(json.dumps)

    def __iter__(self) -> Iterator[str]:
        for group, strips in itertools.groupby(self._lineup.strips, lambda strip: strip.group):
            process = next(self._ids)
            yield from _naming("process", group, process)
            for strip in strips:
                yield from self._events(strip, process)
        yield from self._memory()

    def _events(self, strip: Strip, process: int) -> Iterator[str]:
        rows = np.flatnonzero(self._excerpt.kept(strip)) if self._excerpt else slice(None)
        names, offset = strip.source.trace.names, strip.source.offset_ns
        columns = (strip.name, strip.kind, strip.start_ns, strip.end_ns)
        layers, threads = _Layers(), list[int]()
        for name, kind, start, end in zip(*(c[rows].tolist() for c in columns), strict=True):
            if (layer := layers.place(start, end)) == len(threads):
                threads.append(next(self._ids))
                title = f"{strip.track.name} (overlapping)" if layer else strip.track.name
                yield from _naming("thread", title, process, threads[-1])
            yield (
                f'{{"ph":"X","cat":"{_CATEGORIES[kind]}","name":{self._quoted(names[name])},'
                f'"pid":{process},"tid":{threads[layer]},'
                f'"ts":{(start + offset) / 1000},"dur":{(end - start) / 1000}}}'
            )

    def _memory(self) -> Iterator[str]:
        for source in (source for source in self._lineup.sources if source.trace.memory):
            process = next(self._ids)
            yield from _naming("process", source.name_of("Memory"), process)
            for use in source.trace.memory:
                times, sizes = outline(use, _MAX_MEMORY_POINTS)
                unit = "bytes since the start" if use.growth_only else "bytes"
                for time, size in zip(times.tolist(), sizes.tolist(), strict=True):
                    ts = max(time + source.offset_ns, 0) / 1000
                    yield _record(ph="C", name=use.device, pid=process, ts=ts, args={unit: size})


class _Layers:
    """Perfetto drops an event that overlaps another of its thread without nesting in it."""

    def __init__(self) -> None:
        self._open_ends: list[int] = []
        self._free_from: list[tuple[int, int]] = []

    def place(self, start: int, end: int) -> int:
        """0 for an event that nests, and else a further layer that is free by then."""
        while self._open_ends and self._open_ends[-1] <= start:
            self._open_ends.pop()
        if not self._open_ends or end <= self._open_ends[-1]:
            self._open_ends.append(end)
            return 0
        reusable = self._free_from and self._free_from[0][0] <= start
        layer = heapq.heappop(self._free_from)[1] if reusable else len(self._free_from) + 1
        heapq.heappush(self._free_from, (end, layer))
        return layer


def _naming(what: str, name: str, process: int, thread: int = 0) -> Iterator[str]:
    ids = {"pid": process, "tid": thread}
    yield _record(ph="M", name=f"{what}_name", **ids, args={"name": name})
    yield _record(ph="M", name=f"{what}_sort_index", **ids, args={"sort_index": thread or process})


def _record(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))
