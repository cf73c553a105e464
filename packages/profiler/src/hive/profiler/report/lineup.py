"""The threads and streams of all files, in the order of a timeline and on one clock."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hive.profiler.trace import Integers, Kind, Profile, Trace, Track


@dataclass(frozen=True, eq=False)
class Source:
    trace: Trace
    label: str
    """What tells it from the others: nothing, its rank, or its file too."""
    offset_ns: int
    """Where its time 0 lies on the common clock."""
    length_ns: int

    def name_of(self, part: str) -> str:
        return f"{self.label} · {part}" if self.label else part


@dataclass(frozen=True, eq=False)
class Strip:
    """One thread or stream. Its columns are views, with times on the source's own clock."""

    source: Source
    track: Track
    name: NDArray[np.int32]
    kind: NDArray[np.int8]
    start_ns: Integers
    end_ns: Integers

    def __len__(self) -> int:
        return len(self.name)

    @property
    def group(self) -> str:
        return self.source.name_of(self.track.device or "Host")

    def row_at(self, common_ns: int) -> int:
        """The first event that starts no sooner."""
        return int(self.start_ns.searchsorted(common_ns - self.source.offset_ns))


class Lineup:
    def __init__(self, profile: Profile) -> None:
        traces = profile.traces
        lengths = [int(trace.end_ns.max(initial=0)) for trace in traces]
        zeros = _zeros(traces, lengths)
        self.sources = [
            Source(trace, label, trace.origin_ns - zero, length)
            for trace, label, zero, length in zip(
                traces, _labels(traces), zeros, lengths, strict=True
            )
        ]
        self.strips = [strip for source in self.sources for strip in _strips(source)]
        self.events = sum(map(len, self.strips))
        self.length_ns = max((s.offset_ns + s.length_ns for s in self.sources), default=0)
        self.one_clock = len({z for z, n in zip(zeros, lengths, strict=True) if n}) < 2

    def source_of(self, file: Path) -> Source:
        return next(source for source in self.sources if source.trace.file == file)


def _zeros(traces: Sequence[Trace], lengths: Sequence[int]) -> list[int]:
    """Recordings that lie far apart each start at 0, or the timeline would be mostly gap."""
    zeros, longest = [trace.origin_ns for trace in traces], max(lengths, default=0)
    zero, reach = 0, None
    for place in sorted(filter(lengths.__getitem__, range(len(traces))), key=zeros.__getitem__):
        origin = zeros[place]
        if reach is None or origin > reach + longest:
            zero = reach = origin
        zeros[place], reach = zero, max(reach, origin + lengths[place])
    return zeros


def _labels(traces: Sequence[Trace]) -> Iterator[str]:
    ranks, seen = Counter(trace.rank for trace in traces), Counter[str]()
    for trace in traces:
        parts = [f"Rank {trace.rank}"] if len(ranks) > 1 and trace.rank is not None else []
        if len(traces) > 1 and (ranks[trace.rank] > 1 or not parts):
            parts.append(trace.file.name)
        label = " · ".join(parts)
        seen[label] += 1
        yield label if seen[label] == 1 else f"{label} ({seen[label]})"


def _strips(source: Source) -> list[Strip]:
    trace = source.trace
    name, kind, start, end = trace.name, trace.kind, trace.start_ns, trace.end_ns
    strips = [
        Strip(source, track, name[rows], kind[rows], start[rows], end[rows])
        for track, rows in trace.by_track()
    ]
    return sorted(strips, key=_place)


def _place(strip: Strip) -> tuple[bool, int, str, bool, bool, int]:
    """Devices come first, since a host's deep stacks would push them out of sight."""
    device, has_steps = strip.track.device or "", Kind.STEP.value in strip.kind
    return not device, len(device), device, not has_steps, not strip.track.main, -len(strip)
