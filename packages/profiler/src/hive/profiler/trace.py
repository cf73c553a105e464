"""The in-memory model of a trace, which is the same for every file format."""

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
    """The category of an event.

    The kinds from `COMPUTE` on are the work of a device. The others are the host's, except that a
    device can also mark steps.

    Attributes:
        STEP: The mark of one training step.
        HOST: A Python function, a user's annotation, or anything else that the host did.
        OP: A framework's op, or a call to the driver.
        INPUT: The host waits for a batch of data.
        SYNC: The host waits for a device.
        COMPILE: The host compiles a function.
        COLLECTIVE: The host itself exchanges data with other ranks.
        COMPUTE: A kernel or op on a device.
        COMMUNICATION: A device exchanges data with other devices.
        COPY: A memory copy or fill, or a TPU's infeed or outfeed.
        CONTROL: A loop or branch on a device, which spans the ops that it runs.
    """

    STEP = 0
    HOST = 1
    OP = 2
    INPUT = 3
    SYNC = 4
    COMPILE = 5
    COLLECTIVE = 6
    COMPUTE = 7
    COMMUNICATION = 8
    COPY = 9
    CONTROL = 10


class Track(NamedTuple):
    """A thread of the host, or a stream of a device.

    Attributes:
        name: The name of the thread or stream.
        device: The name of the stream's device, or None for a thread of the host.
        main: Whether the track is known to be the main thread of its process.
    """

    name: str
    device: str | None = None
    main: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class MemoryUse:
    """The memory that was allocated on one device over time.

    Attributes:
        device: The name of the device.
        time_ns: The time of each change, on the same clock as the trace's events.
        allocated_bytes: The bytes in use after each change.
        reserved_bytes: The most that the allocator held, in use or not, or None if unknown.
        growth_only: Whether memory that was allocated before the recording began is left out.
    """

    device: str
    time_ns: Integers
    allocated_bytes: Integers
    reserved_bytes: int | None
    growth_only: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace:
    """The events of one trace file, as NumPy columns of equal length.

    Events are ordered by track and then by start time. An event comes before the events that are
    nested in it.

    Attributes:
        file: The file that was read.
        rank: The rank of the process in its job.
        world_size: The number of ranks in the job, or None if the file does not record it.
        sampled: Whether each event is a series of equal stack samples instead of one call.
        origin_ns: The recorder's clock, usually Unix time, when the first event started. Times in
            the columns count from then.
        names: The distinct names of the events.
        tracks: The threads and streams.
        name: Each event's index in `names`.
        track: Each event's index in `tracks`.
        kind: Each event's `Kind`.
        start_ns: When each event started.
        end_ns: When each event ended.
        launched_ns: For a device's event, when the host call that queued it returned. It is the
            largest int64 where that is unknown, and for the host's events.
        memory: The memory use of each device.
        warnings: The problems that were found in the file.
        gpu_hourly_price: The price of one GPU in US dollars an hour, if the node had a price when
            the trace was captured.
        process: The ids of the host processes in the trace. It is None for an XSpace or for
            samples, which do not record them.
    """

    file: Path
    rank: int | None
    world_size: int | None
    sampled: bool
    origin_ns: int
    names: tuple[str, ...]
    tracks: tuple[Track, ...]
    name: NDArray[np.int32]
    track: NDArray[np.int32]
    kind: NDArray[np.int8]
    start_ns: Integers
    end_ns: Integers
    launched_ns: Integers
    memory: tuple[MemoryUse, ...]
    warnings: tuple[str, ...]
    gpu_hourly_price: float | None = None
    process: str | None = None

    def by_track(self) -> Iterator[tuple[Track, slice]]:
        """Iterate over the tracks that have events.

        Yields:
            A track, and the slice of the columns that holds its events.
        """
        numbers = np.arange(len(self.tracks) + 1, dtype=np.int32)
        bounds = np.searchsorted(self.track, numbers).tolist()
        for track, first, last in zip(self.tracks, bounds, bounds[1:], strict=False):
            if first < last:
                yield track, slice(first, last)


@dataclass(frozen=True)
class Profile:
    """The traces of one job, as `read` returns them and `analyze` takes them.

    Attributes:
        traces: One trace for each file, in order of rank.
        warnings: Problems with the set of files, such as a missing rank or a skipped file.
    """

    traces: tuple[Trace, ...]
    warnings: tuple[str, ...] = ()
