"""Tells a progress bar how far each pass has come."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Watcher = Callable[[int, int], object]

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(callback: Watcher | None) -> Iterator[None]:
    """Call `callback(done, total)` as tasks finish. The two are equal at the end of a pass."""
    token = watcher.set(callback)
    try:
        yield
    finally:
        watcher.reset(token)


def thread_callbacks(tell: Watcher) -> tuple[Any, ...]:
    """For Dask's local schedulers, of whose five moments only the end of a task matters."""

    def finished(_key: object, _result: object, _graph: object, state: Any, _id: object) -> None:
        done = len(state["finished"])
        tell(done, done + sum(len(state[stage]) for stage in ("ready", "waiting", "running")))

    return None, None, None, finished, None


def follow(futures: Sequence[Any], tell: Watcher) -> None:
    """Until all have finished, or one has failed."""
    finishing = sys.modules["distributed"].as_completed(futures, loop=futures[0].client.loop)
    for done, future in enumerate(finishing, 1):
        if future.status == "error":
            return
        tell(done, len(futures))
