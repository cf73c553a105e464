"""Where tasks run: on the client that Dask would use, or else on this process's threads."""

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
    """A task. Bind plain values into `function`, where Dask neither hashes nor searches them."""
    key = f"{name}-{next(suffixes)}" if (suffixes := _key_suffixes.get()) else None
    task: Delayed = delayed(partial(function), name=name, pure=False)(*inputs, dask_key_name=key)
    return task


@contextmanager
def repeatable_keys(seed: str) -> Iterator[None]:
    """Give tasks the same keys each time that a graph is built, as a cluster expects."""
    token = _key_suffixes.set(dask.base.tokenize(seed, at) for at in itertools.count())
    try:
        yield
    finally:
        _key_suffixes.reset(token)


def compute(tasks: Sequence[Delayed], *, steps: Sequence[Delayed] = ()) -> list[Any]:
    """`steps` are tasks on the way to these, by which a watcher can follow a client's work."""
    client, callback = current_client(), progress.current_callback.get()
    # Tasks inherit this context, and those that start tasks of their own should not report them.
    with _explain_killed_workers(), progress.report_progress(None):
        if not client:
            # Inside the caller's own `threadpool_limits`, only this thread may change them.
            with one_blas_thread:
                return list(dask.base.compute(*tasks, **_local_options(callback)))  # type: ignore[no-untyped-call]
        marks = [delayed_task("done", _discard, step) for step in steps] if callback else []
        with submitted(client, [*tasks, *marks]) as futures:
            if callback and futures:
                progress.follow_futures(futures, callback)
            return list(client.gather(futures[: len(tasks)]))


def map_each(name: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return the function's result for each item, computed by a few tasks for each thread.

    For many small items, such as files, a task for each would cost more than the work itself.
    """
    client = current_client()
    count = TASKS_TO_BALANCE * max(sum(client.nthreads().values()) if client else 0, thread_count())
    edges = [len(items) * at // count for at in range(count + 1)]
    runs = [items[start:stop] for start, stop in itertools.pairwise(edges) if start < stop]
    results = compute([delayed_task(name, partial(_map, function, run)) for run in runs])
    return list(itertools.chain.from_iterable(results))


def has_free_memory() -> bool:
    used = psutil.Process().memory_info().rss
    if (worker := current_worker()) and (limit := worker.memory_manager.memory_limit):
        return bool(used < limit * MEMORY_SHARE_TO_HOLD)
    return used < SMALL_PROCESS_BYTES or used < _machine_memory() * MEMORY_SHARE_TO_HOLD


def _map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [function(item) for item in items]


@contextmanager
def submitted(client: Any, tasks: Sequence[Delayed]) -> Iterator[list[Any]]:
    """Their futures, which an exception gives up: a notebook keeps its frames, and them with it."""
    futures = client.compute(tasks)
    try:
        yield futures
    except BaseException:
        for future in futures:
            future.release()
        raise


def raise_if_cancelled() -> None:
    """Dask cannot end a task that has begun, so a long one must look whether it is still wanted."""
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
    """Use this many threads, although there is a client. For a task that starts tasks."""
    token = _local_thread_count.set(count)
    try:
        yield
    finally:
        _local_thread_count.reset(token)


def thread_count() -> int:
    return (
        _local_thread_count.get() or dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    )


def current_client() -> Any:
    """None can exist before the slow import of `distributed`."""
    if "distributed" not in sys.modules or _local_thread_count.get():
        return None
    with suppress(ValueError):
        scheduler = dask.base.get_scheduler()  # type: ignore[no-untyped-call]
        owner = getattr(scheduler, "__self__", None)
        if isinstance(owner, sys.modules["distributed"].Client):
            return owner
    return None


def current_worker() -> Any:
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):
            return get_worker()
    return None


def _machine_memory() -> int:
    """Less in a container. The import is slow, which is why a small process does not ask."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT
