"""Puts the tracks of all traces on one clock, in the order in which a timeline shows them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hive.profiler.trace import Integers, Kind, Profile, Trace, Track


@dataclass(frozen=True, eq=False)
class AlignedRecording:
    """A trace, with its position on the common clock."""

    trace: Trace
    label: str
    """What distinguishes it from the other traces: nothing, its rank, or its rank and file."""
    offset_ns: int
    """Where the trace's time 0 lies on the common clock."""
    length_ns: int

    def labelled(self, part: str) -> str:
        """Prefix the name of a device or other part with the trace's label, if it has one."""
        return f"{self.label} · {part}" if self.label else part


@dataclass(frozen=True, eq=False)
class AlignedTrack:
    """The events of one thread or stream.

    The columns are views of the trace's, so their times are on the trace's own clock.
    """

    recording: AlignedRecording
    info: Track
    name: NDArray[np.int32]
    kind: NDArray[np.int8]
    start_ns: Integers
    end_ns: Integers

    def __len__(self) -> int:
        return len(self.name)

    @property
    def group(self) -> str:
        """The heading under which the track is shown, which names its device or the host."""
        return self.recording.labelled(self.info.device or "Host")

    def row_at(self, common_ns: int) -> int:
        """Return the row of the first event that starts at or after a time on the common clock."""
        return int(self.start_ns.searchsorted(common_ns - self.recording.offset_ns))


class AlignedProfile:
    """All traces and tracks of a profile, on a common clock."""

    def __init__(self, profile: Profile) -> None:
        traces = profile.traces
        lengths = [int(trace.end_ns.max(initial=0)) for trace in traces]
        zeros = _clock_zeros(traces, lengths)
        self.recordings = [
            AlignedRecording(trace, label, trace.origin_ns - zero, length)
            for trace, label, zero, length in zip(
                traces, _labels(traces), zeros, lengths, strict=True
            )
        ]
        self.tracks = [
            track for recording in self.recordings for track in _aligned_tracks(recording)
        ]
        self.events = sum(map(len, self.tracks))
        self.length_ns = max(
            (recording.offset_ns + recording.length_ns for recording in self.recordings), default=0
        )
        self.shares_one_clock = (
            len({zero for zero, length in zip(zeros, lengths, strict=True) if length}) < 2
        )

    def recording_for(self, file: Path) -> AlignedRecording:
        """Return the recording that was read from a file."""
        return next(recording for recording in self.recordings if recording.trace.file == file)


def _clock_zeros(traces: Sequence[Trace], lengths: Sequence[int]) -> list[int]:
    """Return the time on each trace's clock that becomes 0 on the common clock.

    Recordings that lie far apart each start at 0, or the timeline would be mostly empty.
    """
    zeros, longest = [trace.origin_ns for trace in traces], max(lengths, default=0)
    zero, latest_end = 0, None
    for index in sorted(filter(lengths.__getitem__, range(len(traces))), key=zeros.__getitem__):
        origin = zeros[index]
        if latest_end is None or origin > latest_end + longest:
            zero = latest_end = origin
        zeros[index], latest_end = zero, max(latest_end, origin + lengths[index])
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


def _aligned_tracks(recording: AlignedRecording) -> list[AlignedTrack]:
    trace = recording.trace
    name, kind, start, end = trace.name, trace.kind, trace.start_ns, trace.end_ns
    tracks = [
        AlignedTrack(recording, track, name[rows], kind[rows], start[rows], end[rows])
        for track, rows in trace.by_track()
    ]
    return sorted(tracks, key=_display_order)


def _display_order(track: AlignedTrack) -> tuple[bool, int, str, bool, bool, int]:
    """Sort devices first, because a host's deep stacks would push them out of sight."""
    device, has_steps = track.info.device or "", Kind.STEP.value in track.kind
    return not device, len(device), device, not has_steps, not track.info.main, -len(track)
