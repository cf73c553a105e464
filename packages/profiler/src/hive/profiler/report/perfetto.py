"""Exports a profile as trace JSON, which Perfetto and chrome://tracing open."""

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
from hive.profiler.analysis.labels import format_time_us
from hive.profiler.report.alignment import AlignedProfile, AlignedTrack
from hive.profiler.report.excerpt import Excerpt, choose_excerpt, downsample_memory
from hive.profiler.trace import Kind, Profile

MAX_EVENTS = 1_000_000
_MAX_MEMORY_POINTS = 3_000
_CATEGORIES = {kind.value: kind.name.lower() for kind in Kind}


def write_perfetto(
    profile: Profile, file: str | PathLike[str], *, max_events: int = MAX_EVENTS
) -> tuple[str, ...]:
    """Write the events of all ranks to one file that Perfetto opens.

    Args:
        profile: The traces, as `read` returns them.
        file: The file to write. It is gzipped if its name ends in `.gz`.
        max_events: The most events to write. Of a larger profile, the file holds every event of one
            time window, and the longest events elsewhere.

    Returns:
        Warnings, which say if events were left out or if the traces share no clock.

    Raises:
        InputError: `max_events` is less than 1.
        HiveError: The file cannot be written.
    """
    if max_events < 1:
        raise InputError(f"The number of events cannot be {max_events}.", remedy="Give 1 or more.")
    path, aligned = Path(file), AlignedProfile(profile)
    excerpt = _excerpt(aligned, max_events)
    with atomic_write(path) as draft, draft.open("wb") as output:
        if path.suffix == ".gz":
            with gzip.GzipFile(path.stem, "wb", 4, output, mtime=0) as packed:
                _write(_Records(aligned, excerpt), packed)
        else:
            _write(_Records(aligned, excerpt), output)
    return tuple(_warnings(path, aligned, excerpt, max_events))


def _excerpt(aligned: AlignedProfile, max_events: int) -> Excerpt | None:
    """Choose the events to write, leaving room for memory points and track names.

    A viewer counts those as events too.
    """
    uses = (use for recording in aligned.recordings for use in recording.trace.memory)
    others = sum(min(len(use.time_ns), _MAX_MEMORY_POINTS) + 2 for use in uses)
    others += 4 * len(aligned.tracks)
    room = max(max_events - others, max_events // 2)
    if aligned.events <= room:
        return None
    return choose_excerpt(aligned.tracks, in_full=room - room // 4, in_outline=room // 4)


def _warnings(
    path: Path, aligned: AlignedProfile, excerpt: Excerpt | None, limit: int
) -> Iterator[str]:
    if excerpt:
        start, end, cutoff = excerpt.start_ns, excerpt.end_ns, excerpt.cutoff_ns
        yield (
            f"{path} is kept within {limit:,} events, for viewers that stop there. Of "
            f"{aligned.events:,}, it holds all that start from {format_time_us(start / 1000)} to "
            f"{format_time_us(end / 1000)}, and elsewhere those that last longer than "
            f"{format_time_us(cutoff / 1000)}."
        )
    if not aligned.shares_one_clock:
        yield f"In {path}, recordings whose clocks lie far apart each start at 0."


def _write(records: Iterable[str], output: BinaryIO | gzip.GzipFile) -> None:
    output.write(b'{"hiveExport":{"version":1},"displayTimeUnit":"ms","traceEvents":[')
    lines, separator = iter(records), "\n"
    while batch := list(itertools.islice(lines, 10_000)):
        output.write((separator + ",\n".join(batch)).encode())
        separator = ",\n"
    output.write(b"\n]}\n")


class _Records:
    """The JSON records: a process for each device and host, and a thread for each track."""

    def __init__(self, aligned: AlignedProfile, excerpt: Excerpt | None) -> None:
        self._lineup, self._excerpt = aligned, excerpt
        # Processes and threads share one counter, because Perfetto treats a thread that has its
        # process's id as the main thread.
        self._ids = itertools.count(1)
        self._quoted = cache(json.dumps)

    def __iter__(self) -> Iterator[str]:
        for group, tracks in itertools.groupby(self._lineup.tracks, lambda track: track.group):
            process = next(self._ids)
            yield from _name_records("process", group, process)
            for track in tracks:
                yield from self._events(track, process)
        yield from self._memory()

    def _events(self, track: AlignedTrack, process: int) -> Iterator[str]:
        rows = np.flatnonzero(self._excerpt.kept(track)) if self._excerpt else slice(None)
        names, offset = track.recording.trace.names, track.recording.offset_ns
        columns = (track.name, track.kind, track.start_ns, track.end_ns)
        layers, threads = _Layers(), list[int]()
        for name, kind, start, end in zip(*(c[rows].tolist() for c in columns), strict=True):
            if (layer := layers.place(start, end)) == len(threads):
                threads.append(next(self._ids))
                title = f"{track.info.name} (overlapping)" if layer else track.info.name
                yield from _name_records("thread", title, process, threads[-1])
            yield (
                f'{{"ph":"X","cat":"{_CATEGORIES[kind]}","name":{self._quoted(names[name])},'
                f'"pid":{process},"tid":{threads[layer]},'
                f'"ts":{(start + offset) / 1000},"dur":{(end - start) / 1000}}}'
            )

    def _memory(self) -> Iterator[str]:
        for recording in (
            recording for recording in self._lineup.recordings if recording.trace.memory
        ):
            process = next(self._ids)
            yield from _name_records("process", recording.labelled("Memory"), process)
            for use in recording.trace.memory:
                times, sizes = downsample_memory(use, _MAX_MEMORY_POINTS)
                unit = "bytes since the start" if use.growth_only else "bytes"
                for time, size in zip(times.tolist(), sizes.tolist(), strict=True):
                    ts = max(time + recording.offset_ns, 0) / 1000
                    yield _record(ph="C", name=use.device, pid=process, ts=ts, args={unit: size})


class _Layers:
    """Assigns overlapping events to extra threads.

    Perfetto drops an event that overlaps another of its thread without nesting in it.
    """

    def __init__(self) -> None:
        self._open_ends: list[int] = []
        self._free_from: list[tuple[int, int]] = []

    def place(self, start: int, end: int) -> int:
        """Return 0 for an event that nests, or else an extra layer that is free at its start."""
        while self._open_ends and self._open_ends[-1] <= start:
            self._open_ends.pop()
        if not self._open_ends or end <= self._open_ends[-1]:
            self._open_ends.append(end)
            return 0
        reusable = self._free_from and self._free_from[0][0] <= start
        layer = heapq.heappop(self._free_from)[1] if reusable else len(self._free_from) + 1
        heapq.heappush(self._free_from, (end, layer))
        return layer


def _name_records(what: str, name: str, process: int, thread: int = 0) -> Iterator[str]:
    ids = {"pid": process, "tid": thread}
    yield _record(ph="M", name=f"{what}_name", **ids, args={"name": name})
    yield _record(ph="M", name=f"{what}_sort_index", **ids, args={"sort_index": thread or process})


def _record(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))
