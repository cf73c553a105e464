"""Memory over time, in few enough points to draw."""

import numpy as np

from hive.profiler.trace import Integers, MemoryUse


def outline(use: MemoryUse, points: int) -> tuple[Integers, Integers]:
    """Times and bytes: the lowest, highest and last of each stretch, so that no peak is lost."""
    time, size = use.time_ns, use.allocated_bytes
    if len(time) <= points:
        return time, size
    edges = np.linspace(time[0], time[-1], points // 3, endpoint=False)
    firsts = np.unique(np.append(time.searchsorted(edges[1:].astype(np.int64)), 0)).tolist()
    rows = {
        first + int(place)
        for first, end in zip(firsts, [*firsts[1:], len(time)], strict=True)
        if len(part := size[first:end])
        for place in (part.argmin(), part.argmax(), len(part) - 1)
    }
    return time[sorted(rows)], size[sorted(rows)]
