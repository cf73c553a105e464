"""Decides whether this process may keep more data."""

import psutil

from hive.ml.engine.scheduler import current_worker

SMALL_PROCESS_BYTES = 512 * 1024**2
# A worker starts to spill at 60% of its limit, and must be able to take over from a lost one.
SHARE_TO_HOLD = 0.4


def has_room() -> bool:
    used = psutil.Process().memory_info().rss
    if (worker := current_worker()) and (limit := worker.memory_manager.memory_limit):
        return bool(used < limit * SHARE_TO_HOLD)
    return used < SMALL_PROCESS_BYTES or used < _machine_memory() * SHARE_TO_HOLD


def _machine_memory() -> int:
    """Less in a container. The import is slow, which is why a small process does not ask."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT
