"""Tells a watcher how far each computation has come."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from dask.callbacks import Callback

Watcher = Callable[[int, int], object]

POLL_S = 0.5

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """`watcher(done, total)` counts tasks, and the two are equal once at the end of each pass."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def one_pass(client: Any) -> Iterator[None]:
    if not (watcher := _watcher.get()):
        yield
        return
    with _polling(client, watcher) if client else _counting(watcher):
        yield
    watcher(1, 1)


def _counting(watcher: Watcher) -> Callback:
    def after_task(_key: Any, _result: Any, _graph: Any, state: Any, _thread: Any) -> None:
        if left := len(state["ready"]) + len(state["waiting"]) + len(state["running"]):
            watcher(len(state["finished"]), len(state["finished"]) + left)

    return Callback(posttask=after_task)  # type: ignore[no-untyped-call]


@contextmanager
def _polling(client: Any, watcher: Watcher) -> Iterator[None]:
    finished = threading.Event()

    # A local function travels whole, which spares the scheduler the import of this package.
    def count_tasks(dask_scheduler: Any) -> tuple[int, int]:
        states = [task.state for task in dask_scheduler.tasks.values()]
        return states.count("memory") + states.count("released"), len(states)

    def poll() -> None:
        with suppress(OSError, RuntimeError, CancelledError):  # The computation reports these.
            while not finished.wait(POLL_S):
                done, total = client.run_on_scheduler(count_tasks)
                if done < total and not finished.is_set():
                    watcher(done, total)

    threading.Thread(target=poll, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
