"""Reports how far each pass over the data has come, for progress bars."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

ProgressCallback = Callable[[int, int], object]

current_callback: ContextVar[ProgressCallback | None] = ContextVar("progress", default=None)


@contextmanager
def report_progress(callback: ProgressCallback | None) -> Iterator[None]:
    """Call `callback(done, total)` as tasks finish. The two are equal at the end of a pass."""
    token = current_callback.set(callback)
    try:
        yield
    finally:
        current_callback.reset(token)


def thread_callbacks(callback: ProgressCallback) -> tuple[Any, ...]:
    """Return the callbacks tuple that makes Dask's local scheduler report each finished task."""

    def finished(_key: object, _result: object, _graph: object, state: Any, _id: object) -> None:
        done = len(state["finished"])
        callback(done, done + sum(len(state[stage]) for stage in ("ready", "waiting", "running")))

    return None, None, None, finished, None


def follow_futures(futures: Sequence[Any], callback: ProgressCallback) -> None:
    """Report progress until all the futures have finished, or one has failed."""
    finishing = sys.modules["distributed"].as_completed(futures, loop=futures[0].client.loop)
    for done, future in enumerate(finishing, 1):
        if future.status == "error":
            return
        callback(done, len(futures))
