"""Input and output of an attached rank."""

import asyncio
import functools
import os
import tempfile
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Protocol

from hive.core.inventory.node import Target
from hive.core.remote.process import STREAMS, Stream

OnOutput = Callable[[Target, Stream, bytes], object]

_CHUNK_BYTES = 256 * 1024
_KEPT_IN_ALL = 64 * 1024**2
_KEPT_AT_MOST = 16 * 1024**2


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Output:
    """Hands a rank's output on as it comes or, with nowhere to hand it, keeps the end of it."""

    def __init__(
        self, deliver: Callable[[Stream, bytes], Awaitable[object]] | None, keep: int
    ) -> None:
        self.kept = {stream: bytearray() for stream in STREAMS}
        self.truncated = False
        self.total_bytes = 0
        self._deliver = deliver
        self._keep = keep

    async def add(self, stream: Stream, chunk: bytes) -> None:
        self.total_bytes += len(chunk)
        if self._deliver:
            await self._deliver(stream, chunk)
            return
        self.kept[stream] += chunk
        if len(self.kept[stream]) > self._keep:
            del self.kept[stream][: -self._keep]
            self.truncated = True


def outputs_for(targets: Sequence[Target], on_output: OnOutput | None) -> list[Output]:
    if not on_output:
        return [Output(None, min(_KEPT_AT_MOST, _KEPT_IN_ALL // len(targets))) for _ in targets]
    # Not in the loop's thread: a terminal stopped with Ctrl-S would stall every connection.
    deliver = functools.partial(asyncio.get_running_loop().run_in_executor, ThreadPoolExecutor(1))
    return [Output(functools.partial(deliver, on_output, target), 0) for target in targets]


class Input:
    """Gives every rank all of the input, at its own pace.

    For several ranks a file is kept on disk as it is read, since some of them may start late.
    """

    def __init__(self, source: bytes | Readable, *, ranks: int) -> None:
        self._source = source
        self._spool: IO[bytes] | None = None
        self._size = 0
        self._reading: asyncio.Task[bytes] | None = None
        if ranks > 1 and not isinstance(source, bytes):
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the run
            weakref.finalize(self, self._spool.close)

    async def chunks(self) -> AsyncIterator[bytes]:
        offset = 0
        while chunk := await self._at(offset):
            offset += len(chunk)
            yield chunk

    async def _at(self, offset: int) -> bytes:
        if isinstance(self._source, bytes):
            return self._source[offset : offset + _CHUNK_BYTES]
        if self._spool and offset < self._size:
            return os.pread(self._spool.fileno(), _CHUNK_BYTES, offset)
        self._reading = self._reading or asyncio.create_task(self._read_more(self._source))
        return await asyncio.shield(self._reading)

    async def _read_more(self, source: Readable) -> bytes:
        if chunk := await _read(source):
            if self._spool:
                self._spool.write(chunk)
                self._spool.flush()
            self._size += len(chunk)
            self._reading = None
        return chunk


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
