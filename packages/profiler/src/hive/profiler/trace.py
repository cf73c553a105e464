"""The one model of a trace, whatever recorded it."""

from array import array
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hive.core import InputError

MAX_EVENTS = 50_000_000
# Over a century, and small enough that a start plus a duration fits in 64 bits.
_MAX_NS = 2**62

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Kind(IntEnum):
    HOST = 0
    STEP = 1
    COMPUTE = 2
    COMMUNICATION = 3
    COPY = 4
    CONTROL = 5
    """A loop or a branch on a device, which spans the ops that it runs."""


class Track(NamedTuple):
    """A thread of the host, or a stream of a device."""

    name: str
    device: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace:
    """The events of one file, as columns of equal length."""

    file: Path
    rank: int | None
    sampled: bool
    """Whether an event is a series of equal stack samples, and not one call."""
    names: tuple[str, ...]
    tracks: tuple[Track, ...]
    name: NDArray[np.int32]
    track: NDArray[np.int32]
    kind: NDArray[np.int8]
    start_ns: Integers
    end_ns: Integers
    warnings: tuple[str, ...]

    def on(self, device: str | None) -> Mask:
        """The work of one device, or with None of the host. A step is not work."""
        tracks = np.array([track.device == device for track in self.tracks], dtype=bool)
        work: Mask = tracks[self.track] & (self.kind != Kind.STEP)
        return work


@dataclass(frozen=True)
class Profile:
    """What `read` gives and `analyze` takes: the traces of some files, in order of rank."""

    traces: tuple[Trace, ...]
    warnings: tuple[str, ...] = ()


class TraceBuilder:
    """Gathers events in 25 bytes each."""

    def __init__(self, file: Path) -> None:
        self.warnings: list[str] = []
        self._file = file
        self._names: dict[str, int] = {}
        self._tracks: dict[Track, int] = {}
        self._name, self._track, self._kind = array("i"), array("i"), array("b")
        self._start, self._end = array("q"), array("q")
        self._untimed = 0

    def track(self, name: str, device: str | None = None) -> int:
        return self._tracks.setdefault(Track(name, device), len(self._tracks))

    def add(self, name: str, track: int, kind: Kind, start_ns: int, duration_ns: int) -> None:
        if not (-_MAX_NS < start_ns < _MAX_NS and 0 <= duration_ns < _MAX_NS):
            self.skip_untimed()
            return
        if len(self._name) == MAX_EVENTS:
            raise InputError(f"it has more than the limit of {MAX_EVENTS:,} events")
        self._name.append(self._names.setdefault(name, len(self._names)))
        self._track.append(track)
        self._kind.append(kind)
        self._start.append(start_ns)
        self._end.append(start_ns + duration_ns)

    def skip_untimed(self) -> None:
        self._untimed += 1

    def finish(self, *, rank: int | None = None, sampled: bool = False) -> Trace:
        if self._untimed:
            self.warnings.append(f"Events without a valid time were left out: {self._untimed}.")
        if not self._name:
            self.warnings.append("It holds no events.")
        return Trace(
            file=self._file,
            rank=rank,
            sampled=sampled,
            names=tuple(self._names),
            tracks=tuple(self._tracks),
            name=np.asarray(self._name),
            track=np.asarray(self._track),
            kind=np.asarray(self._kind),
            start_ns=np.asarray(self._start),
            end_ns=np.asarray(self._end),
            warnings=tuple(self.warnings),
        )
