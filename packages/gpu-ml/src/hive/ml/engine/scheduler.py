"""Runs tasks on the current Dask client, or on this process's threads if there is none."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import dask.base
import dask.config
import dask.system
import dask.threaded
import psutil
from dask.delayed import Delayed, delayed

from hive.core import HiveError
from hive.ml.engine import progress
from hive.ml.engine.blas import one_blas_thread

SMALL_PROCESS_BYTES = 512 * 1024**2
# A worker starts to spill at 60% of its limit, and must be able to take over from a lost one.
MEMORY_SHARE_TO_HOLD = 0.4


T = TypeVar("T")
R = TypeVar("R")

TASKS_TO_BALANCE = 8
"""The number of tasks that `map_each` makes for each thread, so that a slow one delays little."""

_local_thread_count: ContextVar[int | None] = ContextVar("threads", default=None)
_key_suffixes: ContextVar[Iterator[str] | None] = ContextVar("suffixes", default=None)


def delayed_task(name: str, function: Callable[..., Any], *inputs: Any) -> Delayed:
    """Return a delayed task that calls `function` on `inputs`.

    Bind plain values into `function` instead of passing them as inputs, so that Dask neither hashes
    nor searches them.
    """
    key = f"{name}-{next(suffixes)}" if (suffixes := _key_suffixes.get()) else None
    task: Delayed = delayed(partial(function), name=name, pure=False)(*inputs, dask_key_name=key)
    return task


@contextmanager
def repeatable_keys(seed: str) -> Iterator[None]:
    """Give tasks the same keys each time that a graph is built, as a cluster expects."""
    token = _key_suffixes.set(dask.base.tokenize(seed, i) for i in itertools.count())
    try:
        yield
    finally:
        _key_suffixes.reset(token)


def compute(tasks: Sequence[Delayed], *, steps: Sequence[Delayed] = ()) -> list[Any]:
    """Compute the tasks, and return their results.

    `steps` are intermediate tasks whose completion is reported as progress on a client.
    """
    client, callback = current_client(), progress.current_callback.get()
    # Tasks inherit this context, and those that start tasks of their own should not report them.
    with _explain_killed_workers(), progress.report_progress(None):
        if not client:
            # Inside the caller's own `threadpool_limits`, only this thread may change them.
            with one_blas_thread:
                return list(dask.base.compute(*tasks, **_local_options(callback)))  # type: ignore[no-untyped-call]
        markers = [delayed_task("done", _discard, step) for step in steps] if callback else []
        with submitted(client, [*tasks, *markers]) as futures:
            if callback and futures:
                progress.follow_futures(futures, callback)
            return list(client.gather(futures[: len(tasks)]))


def map_each(name: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return the function's result for each item, computed by a few tasks for each thread.

    For many small items, such as files, a task for each would cost more than the work itself.
    """
    client = current_client()
    count = TASKS_TO_BALANCE * max(sum(client.nthreads().values()) if client else 0, thread_count())
    edges = [len(items) * i // count for i in range(count + 1)]
    groups = [items[start:stop] for start, stop in itertools.pairwise(edges) if start < stop]
    results = compute([delayed_task(name, partial(_map, function, group)) for group in groups])
    return list(itertools.chain.from_iterable(results))


def has_free_memory() -> bool:
    """Return whether this process has room to hold another partition in memory."""
    used = psutil.Process().memory_info().rss
    if (worker := current_worker()) and (limit := worker.memory_manager.memory_limit):
        return bool(used < limit * MEMORY_SHARE_TO_HOLD)
    return used < SMALL_PROCESS_BYTES or used < _machine_memory() * MEMORY_SHARE_TO_HOLD


def _map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [function(item) for item in items]


@contextmanager
def submitted(client: Any, tasks: Sequence[Delayed]) -> Iterator[list[Any]]:
    """Submit the tasks, yield their futures, and release those if the block raises.

    A notebook keeps the frames of the last exception, which would otherwise keep the futures alive.
    """
    futures = client.compute(tasks)
    try:
        yield futures
    except BaseException:
        for future in futures:
            future.release()
        raise


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if the current Dask task has been cancelled.

    Dask cannot stop a task that has started, so a long task must check for itself.
    """
    if worker := current_worker():
        task = worker.state.tasks.get(worker.get_current_task())
        if task and task.state == "cancelled":
            raise CancelledError


def _local_options(callback: progress.ProgressCallback | None) -> dict[str, Any]:
    options = {"scheduler": dask.config.get("scheduler", None) or dask.threaded.get}
    if count := _local_thread_count.get():
        options = {"scheduler": dask.threaded.get, "num_workers": count}
    return {**options, "callbacks": [progress.thread_callbacks(callback)]} if callback else options


def _discard(_: object) -> None:
    return None


@contextmanager
def _explain_killed_workers() -> Iterator[None]:
    killed = getattr(sys.modules.get("distributed"), "KilledWorker", ())
    try:
        yield
    except killed as error:
        raise HiveError(
            "One task ended every worker that tried it, most likely by using up their memory.",
            remedy="Use smaller partitions, or give the workers more memory.",
        ) from error


@contextmanager
def local_threads(count: int) -> Iterator[None]:
    """Run tasks on `count` local threads even if there is a client.

    This is for a task that starts tasks of its own.
    """
    token = _local_thread_count.set(count)
    try:
        yield
    finally:
        _local_thread_count.reset(token)


def thread_count() -> int:
    """Return the number of threads that tasks run on when there is no client."""
    return (
        _local_thread_count.get() or dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    )


def current_client() -> Any:
    """Return the `distributed` client that Dask would compute on, or None.

    This avoids the slow import of `distributed`: no client can exist until other code has imported
    it.
    """
    if "distributed" not in sys.modules or _local_thread_count.get():
        return None
    with suppress(ValueError):
        scheduler = dask.base.get_scheduler()  # type: ignore[no-untyped-call]
        owner = getattr(scheduler, "__self__", None)
        if isinstance(owner, sys.modules["distributed"].Client):
            return owner
    return None


def current_worker() -> Any:
    """Return the Dask worker that is running this code, or None outside a worker."""
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):
            return get_worker()
    return None


def _machine_memory() -> int:
    """Return the memory of the machine, or of its container if that is less.

    The import is slow, which is why `has_free_memory` does not call this in a small process.
    """
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT
