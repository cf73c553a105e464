"""Runs the configured calendar's watcher in a thread with its own event loop, as a server does."""

import asyncio
import threading
from contextlib import contextmanager

from hive.reserve.wiring import open_watcher


@contextmanager
def watcher():
    loop, started = asyncio.new_event_loop(), threading.Event()
    task = loop.create_task(open_watcher().run(started.set))
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
    thread.start()
    try:
        assert started.wait(60)
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()
