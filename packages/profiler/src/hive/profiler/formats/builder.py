"""Builds a `Trace` from batches of events, and makes the repairs that all formats share."""

from __future__ import annotations

import itertools
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hive.profiler.formats.errors import LimitError
from hive.profiler.trace import UNKNOWN_TIME, Integers, Kind, Mask, MemoryUse, Trace, Track

MAX_EVENTS = 50_000_000
MAX_TRACKS = 50_000
# Over seventy years, and small enough that no sum or difference of two times overflows.
MAX_NS = 2**61
NO_ID = -1

_FAR_NS = 10 * 10**9
_KERNEL_LAUNCH = re.compile(r"(cuda|hip|cu)\w*(LaunchKernel|GraphLaunch)")
_COLUMNS = {
    "name": np.int32,
    "track": np.int32,
    "kind": np.int8,
    "start_ns": np.int64,
    "end_ns": np.int64,
    "correlation": np.int64,
}

Columns = dict[str, NDArray[Any]]

_MAX_BYTES = 2**53


class Batch(NamedTuple):
    """Some events of a file, as columns of equal length."""

    name: Integers
    track: Integers
    kind: Integers
    start_ns: Integers
    duration_ns: Integers
    correlation: Integers
    """The id that a device's event shares with the host call that queued it, or `NO_ID`."""


class TraceBuilder:
    """Collects the events, names, tracks and warnings of one file while it is read."""

    def __init__(self, file: Path) -> None:
        self.warnings: list[str] = []
        self.memory: list[MemoryUse] = []
        self.origin_ns = 0
        self.zero_ns = 0
        """The value in the batches that stands for the file's own time 0."""
        self.events = 0
        self._file = file
        self._names: dict[str, int] = {}
        self._track_numbers: dict[object, int] = {}
        self.tracks: list[Track] = []
        # A bytearray grows in place, where joining arrays would need the memory twice.
        self._bytes = {column: bytearray() for column in _COLUMNS}
        self._warning_counts: Counter[str] = Counter()

    def name(self, text: str) -> int:
        """Return the index of an event name, adding the name if it is new."""
        return self._names.setdefault(text, len(self._names))

    def track(self, key: object, track: Track) -> int:
        """Return the index of the track with this key, adding the track if it is new.

        Tracks have keys because threads may share a name.
        """
        if key not in self._track_numbers:
            if len(self.tracks) == MAX_TRACKS:
                raise LimitError(f"it has more than the limit of {MAX_TRACKS:,} threads")
            self._track_numbers[key] = len(self.tracks)
            self.tracks.append(track)
        return self._track_numbers[key]

    def count_warning(self, warning: str, times: int = 1) -> None:
        """Count cases of a problem, which is reported once with their total."""
        self._warning_counts[warning] += int(times)

    def add(self, batch: Batch, timed: Mask) -> None:
        """Append a batch, leaving out events that are not `timed` or whose times are invalid."""
        start, duration = batch.start_ns, batch.duration_ns
        valid = timed & (start > -MAX_NS) & (start < MAX_NS) & (duration >= 0) & (duration < MAX_NS)
        if not valid.all():
            self.count_warning("Events without a valid time were left out", (~valid).sum())
            batch = Batch(*(column[valid] for column in batch))
        self.events += len(batch.name)
        check_event_count(self.events)
        columns = (*batch[:4], batch.start_ns + batch.duration_ns, batch.correlation)
        for (column, kind), values in zip(_COLUMNS.items(), columns, strict=True):
            self._bytes[column] += np.ascontiguousarray(values, kind).data

    def finish(
        self,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        sampled: bool = False,
        process: str | None = None,
    ) -> Trace:
        """Sort the events, link device work to its launches, and return the trace."""
        columns = {key: np.frombuffer(self._bytes.pop(key), kind) for key, kind in _COLUMNS.items()}
        self._drop_lost_times(columns)
        _sort(columns)
        first = int(columns["start_ns"].min()) if len(columns["name"]) else 0
        for times in (columns["start_ns"], columns["end_ns"], *(m.time_ns for m in self.memory)):
            times -= first
        columns["launched_ns"] = self._launch_times(columns, columns.pop("correlation"))
        self._check_for_events(columns)
        counted = (f"{warning}: {n:,}." for warning, n in self._warning_counts.items() if n)
        return Trace(
            file=self._file,
            rank=rank,
            world_size=world_size,
            sampled=sampled,
            origin_ns=self.origin_ns + first,
            names=tuple(self._names),
            tracks=tuple(self.tracks),
            memory=tuple(self.memory),
            warnings=(*self.warnings, *counted),
            gpu_hourly_price=None,
            process=process,
            **columns,
        )

    def _drop_lost_times(self, columns: Columns) -> None:
        """Drop events at time 0, far before all others. CUPTI writes 0 when it loses a time."""
        start = columns["start_ns"]
        lost = start == self.zero_ns
        if not lost.any() or lost.all():
            return
        first, last = int(start[~lost].min()), int(columns["end_ns"][~lost].max())
        if first - int(columns["end_ns"][lost].max()) > max(last - first, _FAR_NS):
            self.count_warning("Events with the timestamp 0 were left out", lost.sum())
            for column, values in columns.items():
                columns[column] = values[~lost]

    def _launch_times(self, columns: Columns, correlation: Integers) -> Integers:
        """Return when each device event was launched, reusing the memory of `correlation`."""
        on_device, known = columns["kind"] >= Kind.COMPUTE, correlation != NO_ID
        calls, work = np.flatnonzero(known & ~on_device), np.flatnonzero(known & on_device)
        calls = calls[np.argsort(correlation[calls], kind="stable")]
        call_ids, work_ids = correlation[calls], correlation[work]
        launched = correlation
        launched.fill(UNKNOWN_TIME)
        matched = np.zeros(len(work), bool)
        if len(calls):
            index = np.minimum(np.searchsorted(call_ids, work_ids), len(calls) - 1)
            call, matched = calls[index], call_ids[index] == work_ids
            launched[work[matched]] = columns["end_ns"][call[matched]]
            self._mark_blocking_copies(columns, call[matched], work[matched])
        self.count_warning(
            "Device events that lack their launch call were counted all the same", (~matched).sum()
        )
        return launched

    def _mark_blocking_copies(self, columns: Columns, call: Integers, work: Integers) -> None:
        """Mark "async" copies of pageable memory as syncs, since they wait for all queued work."""
        pageable = np.array(["Pageable" in name for name in self._names])
        waited = columns["end_ns"][call] > columns["start_ns"][work]
        columns["kind"][call[waited & pageable[columns["name"][work]]]] = Kind.SYNC

    def _check_for_events(self, columns: Columns) -> None:
        kind = columns["kind"]
        has_kernels = ((kind == Kind.COMPUTE) | (kind == Kind.COMMUNICATION)).any()
        if not len(kind):
            self.warnings.append("It holds no events.")
        elif not has_kernels and any(map(_KERNEL_LAUNCH.match, self._names)):
            self.warnings.append(
                "The host launched kernels, but none was recorded. "
                "Check that the job may use CUPTI, and that no other profiler was on."
            )


def check_event_count(count: int) -> None:
    """Raise `LimitError` if a file has more events than hive reads."""
    if count > MAX_EVENTS:
        raise LimitError(f"it has more than the limit of {MAX_EVENTS:,} events")


def _sort(columns: Columns) -> None:
    """Sort the events in place, a column at a time, skipping what is already in order."""
    track, start, end = columns["track"], columns["start_ns"], columns["end_ns"]
    if (track[1:] < track[:-1]).any():
        # NumPy uses its fast radix sort for 16-bit integers.
        _reorder(columns, slice(None), np.argsort(track.astype(np.uint16), kind="stable"))
    bounds = np.flatnonzero(track[1:] != track[:-1]) + 1
    for first, last in itertools.pairwise([0, *bounds.tolist(), len(track)]):
        starts, ends = start[first:last], end[first:last]
        tied = starts[1:] == starts[:-1]
        if ((starts[1:] < starts[:-1]) | (tied & (ends[1:] > ends[:-1]))).any():
            _reorder(columns, slice(first, last), np.lexsort((-ends, starts)))


def _reorder(columns: Columns, rows: slice, order: Integers) -> None:
    for values in columns.values():
        values[rows] = values[rows][order]


class Allocations:
    """Collects an allocator's records, and turns them into each device's memory use."""

    def __init__(self) -> None:
        self._records: dict[tuple[str, bool], array[float]] = {}

    def records_for(self, device: str, changes: bool = False) -> array[float]:
        """Return the array to which a device's records are appended.

        A record is three numbers: its time, the bytes in use and the bytes reserved. With
        `changes`, the second number is the change in the bytes in use.
        """
        if (records := self._records.get((device, changes))) is None:
            if len(self._records) == MAX_TRACKS:
                raise LimitError(f"it has more than the limit of {MAX_TRACKS:,} allocators")
            records = self._records[device, changes] = array("d")
        return records

    def by_device(self) -> Iterator[MemoryUse]:
        """Yield each device's memory use, from totals if it has any and else from changes."""
        for device, changes in sorted(self._records, key=lambda key: (len(key[0]), key)):
            records = np.asarray(self._records[device, changes]).reshape(-1, 3)
            records = records[(abs(records) < (MAX_NS, _MAX_BYTES, _MAX_BYTES)).all(axis=1)]
            if not len(records) or (changes and (device, False) in self._records):
                continue
            time, size, reserved = records[records[:, 0].argsort(kind="stable")].T
            yield MemoryUse(
                device=device,
                time_ns=time.astype(np.int64),
                allocated_bytes=size.cumsum(dtype=np.int64) if changes else size.astype(np.int64),
                reserved_bytes=int(reserved.max()) or None,
                growth_only=changes,
            )
