"""The one model of a trace, whatever recorded it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

UNKNOWN_TIME = np.iinfo(np.int64).max


class Kind(IntEnum):
    """What an event is. Those from COMPUTE on are the work of a device."""

    STEP = 0
    HOST = 1
    """A Python function, a user's annotation, or whatever else the host did."""
    OP = 2
    """A framework's op, or a call of the driver."""
    INPUT = 3
    """The host waits for a batch."""
    SYNC = 4
    """The host waits for a device."""
    COMPILE = 5
    COLLECTIVE = 6
    """The host itself exchanges data with other ranks."""
    COMPUTE = 7
    COMMUNICATION = 8
    COPY = 9
    CONTROL = 10
    """A loop or a branch on a device, which spans the ops that it runs."""


class Track(NamedTuple):
    """A thread of the host, or a stream of a device."""

    name: str
    device: str | None = None
    main: bool = False
    """Whether it is known to be the main thread of its process."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MemoryUse:
    """The bytes that were allocated on one device, after each change."""

    device: str
    time_ns: Integers
    allocated_bytes: Integers
    reserved_bytes: int | None
    """The most that the allocator held, in use or not."""
    growth_only: bool
    """Whether what was allocated before the recording began is left out."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace:
    """The events of one file, as columns of equal length.

    They are ordered by track and then by start, with an event before those inside it.
    """

    file: Path
    rank: int | None
    world_size: int | None
    sampled: bool
    """Whether an event is a series of equal stack samples, and not one call."""
    origin_ns: int
    """The recorder's clock, usually Unix time, at 0 of the columns: the first event's start."""
    names: tuple[str, ...]
    tracks: tuple[Track, ...]
    name: NDArray[np.int32]
    track: NDArray[np.int32]
    kind: NDArray[np.int8]
    start_ns: Integers
    end_ns: Integers
    launched_ns: Integers
    """When the host's call that queued a device's event returned, else the largest int64."""
    memory: tuple[MemoryUse, ...]
    warnings: tuple[str, ...]
    gpu_hourly_price: float | None = None
    """In US dollars, if its node had a price when it was captured."""
    process: str | None = None
    """The ids of the host's processes in it. None for an XSpace or samples, which lack them."""

    def by_track(self) -> Iterator[tuple[Track, slice]]:
        """Each track that has events, with its rows."""
        numbers = np.arange(len(self.tracks) + 1, dtype=np.int32)
        bounds = np.searchsorted(self.track, numbers).tolist()
        for track, first, last in zip(self.tracks, bounds, bounds[1:], strict=False):
            if first < last:
                yield track, slice(first, last)


@dataclass(frozen=True)
class Profile:
    """What `read` gives and `analyze` takes: the traces of some files, in order of rank."""

    traces: tuple[Trace, ...]
    warnings: tuple[str, ...] = ()
