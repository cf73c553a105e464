"""The background event loop, through which blocking code calls hive's async code."""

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

_MAX_THREADS = 1024
_POLL_INTERVAL_S = 0.2

_cancel_event = ContextVar[threading.Event | None]("cancel_event", default=None)


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to completion from blocking code, in any thread.

    All calls share one background event loop, so a later call can use a connection that an earlier
    one opened. Ctrl-C cancels the coroutine and waits for its clean-up. A second Ctrl-C stops
    waiting.

    Args:
        coroutine: The coroutine to run.

    Returns:
        The coroutine's result. Its exception, if any, is raised in the calling thread.

    Raises:
        RuntimeError: The caller is itself running on hive's event loop.
        concurrent.futures.CancelledError: The event given to `cancel_when` was set.
    """
    loop, thread = background_loop()
    if threading.current_thread() is thread:
        coroutine.close()
        raise RuntimeError("A blocking hive call was made from hive's own event loop. Await it.")
    future: Future[T] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def work() -> None:
        try:
            future.set_result(await coroutine)
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            future.set_exception(error)

    def cancel() -> None:
        # One more turn of the loop lets the task begin, so that it sees the cancellation.
        loop.call_soon(tasks[0].cancel)

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(work())))
    try:
        return _wait_for(future, _cancel_event.get())
    except BaseException:
        if not future.done():
            loop.call_soon_threadsafe(cancel)
            with contextlib.suppress(Exception, asyncio.CancelledError):
                _wait_for(future)
        raise


@contextlib.contextmanager
def cancel_when(event: threading.Event) -> Iterator[None]:
    """Cancel the `block` calls inside the `with` block when an event is set.

    Such a call waits for its clean-up and then raises `concurrent.futures.CancelledError`. A server
    uses this to stop working on a request whose client has left.

    Args:
        event: Cancels the calls that are still waiting when it is set.

    Yields:
        Nothing.
    """
    token = _cancel_event.set(event)
    try:
        yield
    finally:
        _cancel_event.reset(token)


def _wait_for(future: Future[T], cancel_event: threading.Event | None = None) -> T:
    """Wait for a future, waking at short intervals so that signal handlers can run.

    Python runs a handler only when the main thread wakes. A signal that arrives just as the thread
    goes to sleep, or that another thread receives, does not wake it.
    """
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(timeout=_POLL_INTERVAL_S)
        if cancel_event and cancel_event.is_set() and not future.done():
            raise CancelledError
    return future.result()


def in_daemon_thread(call: Callable[[], T]) -> Future[T]:
    """Start a call that may never return in a daemon thread, and return its future.

    An executor's thread would keep hive from exiting.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:  # noqa: BLE001 - raised again in whoever waits
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def background_loop() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """Return this process's shared event loop and its thread, starting them on first use."""
    with _start_lock:
        return _start_loop(os.getpid())


_start_lock = threading.Lock()


@functools.cache
def _start_loop(pid: int) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """Start a loop. It is cached by pid, because a fork copies the loop but not its thread."""
    loop = asyncio.new_event_loop()
    # Host names are looked up in this pool, and slow ones must not keep the rest waiting.
    loop.set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
    thread = threading.Thread(target=loop.run_forever, name=f"hive-{pid}", daemon=True)
    thread.start()
    return loop, thread
