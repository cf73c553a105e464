"""Gathers an allocator's records into the memory use of each device."""

from array import array
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hive.profiler.formats.building import MAX_EVENTS, MAX_NS
from hive.profiler.formats.errors import LimitError
from hive.profiler.trace import Integers, MemoryUse

_MAX_BYTES = 2**53


class Allocations:
    def __init__(self) -> None:
        self._records: dict[tuple[str, bool], array[float]] = defaultdict(lambda: array("d"))
        self._count = 0

    def add(
        self, device: str, time_ns: float, size: float, reserved: float = 0, *, change: bool = False
    ) -> None:
        """`size` is the bytes in use, or with `change` how many more there are than before."""
        self._records[device, change].extend((time_ns, size, reserved))
        self._count += 1
        if self._count > MAX_EVENTS:
            raise LimitError(f"it has more than the limit of {MAX_EVENTS:,} events")

    def extend(self, device: str, times_ns: NDArray[np.float64], sizes: Integers) -> None:
        records = np.column_stack([times_ns, sizes, np.zeros_like(times_ns)])
        self._records[device, False].frombytes(records.tobytes())

    def by_device(self) -> Iterator[MemoryUse]:
        for (device, change), values in sorted(self._records.items()):
            records = np.asarray(values).reshape(-1, 3)
            records = records[(abs(records) < (MAX_NS, _MAX_BYTES, _MAX_BYTES)).all(axis=1)]
            if not len(records) or (change and (device, False) in self._records):
                continue
            time, size, reserved = records[records[:, 0].argsort(kind="stable")].T.astype(np.int64)
            yield MemoryUse(
                device=device,
                time_ns=time.copy(),
                allocated_bytes=size.cumsum() if change else size.copy(),
                reserved_bytes=int(reserved.max()) or None,
                growth_only=change,
            )
