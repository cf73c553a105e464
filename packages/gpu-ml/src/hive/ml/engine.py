"""Maps functions over blocks and reduces the results, on the current Dask client or on threads.

The shape of a reduction depends only on the number of blocks, so that rounding, and with it the
result, is the same however many workers there are.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial, reduce
from typing import Any, TypeVar

import dask.base
import dask.config
import dask.threaded
import psutil
from dask.delayed import Delayed, delayed
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

FAN_IN = 8
SMALL_PROCESS_BYTES = 512 * 1024**2


def map_reduce(
    function: Callable[[Any], T], blocks: Sequence[Delayed], combine: Callable[[T, T], T]
) -> T:
    """Apply `function` where each block is, and combine neighbouring results in a tree."""
    level = _map(function, blocks)
    fold = delayed(partial(_fold, combine), name="combine")
    while len(level) > 1:
        level = [fold(*level[at : at + FAN_IN]) for at in range(0, len(level), FAN_IN)]
    result: T = _compute(level)[0]
    return result


def gather(function: Callable[[Any], T], blocks: Sequence[Delayed]) -> list[T]:
    """Apply `function` where each block is, and fetch the results in order."""
    return _compute(_map(function, blocks))


def hold(blocks: Sequence[Delayed]) -> list[Delayed]:
    """Keep blocks in memory for many passes. Those that do not fit are made again in each.

    Keep the result until work on it is submitted: a task built on it may not keep it alive.
    """
    if client := _client():
        return list(client.persist(list(blocks)))
    held = gather(_if_there_is_room, blocks)
    return [b if value is None else constant(value) for b, value in zip(blocks, held, strict=True)]


def constant(value: object) -> Delayed:
    """A block that is already in memory. Dask neither hashes it nor looks inside."""
    block: Delayed = delayed(value, pure=False, traverse=False)
    return block


def _map(function: Callable[[Any], object], blocks: Sequence[Delayed]) -> list[Delayed]:
    task = delayed(partial(run_task, function), name="block")
    return [task(block) for block in blocks]


def _fold(combine: Callable[[T, T], T], *results: T) -> T:
    return reduce(combine, results)


def _compute(tasks: Sequence[Delayed]) -> list[Any]:
    scheduler = _client() or dask.config.get("scheduler", None) or dask.threaded.get
    return list(dask.base.compute(*tasks, scheduler=scheduler))  # type: ignore[no-untyped-call]


def _client() -> Any:
    """The client that Dask would use. None can exist before the slow import of `distributed`."""
    if "distributed" not in sys.modules:
        return None
    with suppress(ValueError):
        scheduler = dask.base.get_scheduler()  # type: ignore[no-untyped-call]
        owner = getattr(scheduler, "__self__", None)
        if isinstance(owner, sys.modules["distributed"].Client):
            return owner
    return None


def _if_there_is_room(block: T) -> T | None:
    used = psutil.Process().memory_info().rss
    return block if used < SMALL_PROCESS_BYTES or used < _memory_limit() / 2 else None


def _memory_limit() -> int:
    """The machine's memory, or less in a container."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


class _OneBlasThread:
    """BLAS's limit is shared by the process, so the first task sets it and the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._tasks:
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
            self._tasks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._tasks -= 1
            if not self._tasks:
                self._limit.restore_original_limits()


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


_one_blas_thread = _OneBlasThread()


def run_task(function: Callable[[Any], T], block: object) -> T:
    """Tasks already fill the cores, so BLAS's own threads would only fight with them."""
    with _one_blas_thread:
        return function(block)
