"""The bridge from blocking code to the async code that does all remote work."""

import asyncio
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_THREADS_AT_MOST = 1024
_NAP_S = 0.2

_cancelling = ContextVar[threading.Event | None]("cancelling", default=None)


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, from a script or a notebook, in any thread.

    All calls share one background loop, so what one call opens a later one can use. Ctrl-C cancels
    the coroutine and waits for its clean-up; a second Ctrl-C stops waiting.
    """
    loop, thread = background_loop()
    if threading.current_thread() is thread:
        coroutine.close()
        raise RuntimeError("A blocking hive call was made from hive's own event loop. Await it.")
    outcome: Future[T] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def work() -> None:
        try:
            outcome.set_result(await coroutine)
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            outcome.set_exception(error)

    def cancel() -> None:
        # One more turn of the loop lets the task begin, so that it sees the cancellation.
        loop.call_soon(tasks[0].cancel)

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(work())))
    try:
        return _result(outcome, _cancelling.get())
    except BaseException:
        if not outcome.done():
            loop.call_soon_threadsafe(cancel)
            with contextlib.suppress(Exception, asyncio.CancelledError):
                _result(outcome)
        raise


@contextlib.contextmanager
def cancel_when(event: threading.Event) -> Iterator[None]:
    """Cancel the `block` calls of this context that are still waiting once `event` is set.

    Such a call waits for its clean-up and then raises `concurrent.futures.CancelledError`. A server
    uses this to stop working on a request whose client has left.
    """
    token = _cancelling.set(event)
    try:
        yield
    finally:
        _cancelling.reset(token)


def _result(outcome: Future[T], cancelling: threading.Event | None = None) -> T:
    """Python runs a signal's handler only once the main thread wakes. A signal that comes just as
    it goes to sleep, or that another thread takes, does not wake it."""
    while not outcome.done():
        with contextlib.suppress(TimeoutError):
            outcome.exception(timeout=_NAP_S)
        if cancelling and cancelling.is_set() and not outcome.done():
            raise CancelledError
    return outcome.result()


def in_daemon_thread(call: Callable[[], T]) -> Future[T]:
    """For a call that may never return. An executor's thread would keep hive from exiting."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:  # noqa: BLE001 - raised again in whoever waits
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome


def background_loop() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    with _starting:
        return _start_loop(os.getpid())


_starting = threading.Lock()


@functools.cache
def _start_loop(pid: int) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """One for each process, since a fork copies the loop but not its thread."""
    loop = asyncio.new_event_loop()
    # Host names are looked up in this pool, and slow ones must not keep the rest waiting.
    loop.set_default_executor(ThreadPoolExecutor(_THREADS_AT_MOST))
    thread = threading.Thread(target=loop.run_forever, name=f"hive-{pid}", daemon=True)
    thread.start()
    return loop, thread
