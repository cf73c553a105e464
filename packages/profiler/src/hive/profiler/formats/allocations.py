"""Gathers an allocator's records into the memory use of each device."""

from __future__ import annotations

from array import array
from collections.abc import Iterator

import numpy as np

from hive.profiler.formats.building import MAX_NS, MAX_TRACKS
from hive.profiler.formats.errors import LimitError
from hive.profiler.trace import MemoryUse

_MAX_BYTES = 2**53


class Allocations:
    def __init__(self) -> None:
        self._records: dict[tuple[str, bool], array[float]] = {}

    def of(self, device: str, changes: bool = False) -> array[float]:
        """Takes three numbers for each record: its time, the bytes in use, and those reserved.

        With `changes`, the second is how many more are in use than before.
        """
        if (records := self._records.get((device, changes))) is None:
            if len(self._records) == MAX_TRACKS:
                raise LimitError(f"it has more than the limit of {MAX_TRACKS:,} allocators")
            records = self._records[device, changes] = array("d")
        return records

    def by_device(self) -> Iterator[MemoryUse]:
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
