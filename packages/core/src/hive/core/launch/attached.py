"""Input and output of an attached rank."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from hive.core.inventory.node import Target
from hive.core.launch.folder import run_folder
from hive.core.remote.connection import Connection
from hive.core.remote.process import STREAMS, Process, Stream
from hive.core.remote.shell import quote_path

OnOutput = Callable[[Target, Stream, bytes], object]

_CHUNK_BYTES = 64 * 1024
_LOG_KEPT_BYTES = 8 * 1024**2


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Output:
    """Hands a rank's output on as it comes or, with nowhere to hand it, keeps the end of it."""

    def __init__(
        self, deliver: Callable[[Stream, bytes], Awaitable[object]] | None, keep: int
    ) -> None:
        self.kept = {stream: bytearray() for stream in STREAMS}
        self.truncated = False
        self._deliver = deliver
        self._keep = keep
        self._total = 0

    async def add(self, stream: Stream, chunk: bytes) -> None:
        self._total += len(chunk)
        if self._deliver:
            await self._deliver(stream, chunk)
            return
        self.kept[stream] += chunk
        if len(self.kept[stream]) > self._keep:
            del self.kept[stream][: -self._keep]
            self.truncated = True

    async def trim_log(self, connection: Connection, target: Target) -> None:
        """The client has seen it all, so the node need not keep gigabytes of it."""
        if self._total > _LOG_KEPT_BYTES:
            trim = f"tail -c {_LOG_KEPT_BYTES} log >log.end && mv log.end log"
            await connection.run(f"cd {quote_path(run_folder(target))} && {trim}")


async def feed(
    connection: Connection, target: Target, source: bytes | Readable, ended: asyncio.Event
) -> None:
    """Pass input on until the program has `ended`. It has its own session, as the rank's own stdin
    must stay open to show that the client lives."""
    pipe = quote_path(f"{run_folder(target)}/stdin")
    async with connection.stream(f"exec >{pipe}; rm {pipe}; exec cat", stdin=True) as process:
        pouring = asyncio.create_task(_pour(source, process))
        try:
            await ended.wait()
        finally:
            pouring.cancel()
        process.close_stdin()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                async for _ in process:
                    pass


async def _pour(source: bytes | Readable, process: Process) -> None:
    if isinstance(source, bytes):
        await process.write(source)
    else:
        while (chunk := await _read(source)) and await process.write(chunk):
            pass
    process.close_stdin()


async def _read(source: Readable) -> bytes:
    """In a daemon thread, since a terminal's read may never return."""
    loop = asyncio.get_running_loop()
    chunks: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        chunk = b""
        with suppress(OSError, ValueError):
            chunk = getattr(source, "read1", source.read)(_CHUNK_BYTES)
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(chunks.put_nowait, chunk)

    threading.Thread(target=read, daemon=True).start()
    return await chunks.get()
