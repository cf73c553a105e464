"""Buffers and distributes the input and output of attached ranks."""

import asyncio
import functools
import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import IO, Protocol

from hive.core.domain.nodes import Target
from hive.core.domain.runs import RankResult
from hive.core.errors import HiveError
from hive.core.event_loop import in_daemon_thread
from hive.core.remote.process import STREAMS, Stream

OnOutput = Callable[[Target, Stream, bytes], object]

_CHUNK_BYTES = 256 * 1024
_RECENT_BYTES = 16 * 1024**2  # Several times what an SSH connection has in flight.
_MAX_KEPT_BYTES_IN_TOTAL = 64 * 1024**2
_MAX_KEPT_BYTES_PER_STREAM = 16 * 1024**2


class Readable(Protocol):
    """A binary file, or anything else with a blocking `read`."""

    def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes, or no bytes at the end."""


class OutputSink:
    """Passes the ranks' output to a callback or, without one, keeps the end of each stream."""

    def __init__(self, on_output: OnOutput | None, *, ranks: int) -> None:
        self._on_output = on_output
        self._keep = min(_MAX_KEPT_BYTES_PER_STREAM, _MAX_KEPT_BYTES_IN_TOTAL // ranks)
        self._kept = defaultdict[tuple[int | None, Stream], bytearray](bytearray)
        self._truncated: set[int | None] = set()
        self._delivery_lock = asyncio.Lock()
        self._abandoned = asyncio.get_running_loop().create_future()

    async def add(self, target: Target, stream: Stream, chunk: bytes) -> None:
        """Deliver or store a chunk of one rank's output."""
        if self._on_output:
            await self._deliver(functools.partial(self._on_output, target, stream, chunk))
            return
        kept = self._kept[target.rank, stream]
        kept += chunk
        if len(kept) > self._keep:
            del kept[: -self._keep]
            self._truncated.add(target.rank)

    async def _deliver(self, call: Callable[[], object]) -> None:
        """Run the callback in a thread, or a terminal paused by Ctrl-S would stall the loop."""
        async with self._delivery_lock:
            if not self._abandoned.done():
                delivery = asyncio.wrap_future(in_daemon_thread(call))
                await asyncio.wait([delivery, self._abandoned], return_when=asyncio.FIRST_COMPLETED)
                if delivery.done():
                    delivery.result()

    def abandon(self) -> None:
        """Stop waiting for the callback, and drop all further output."""
        if not self._abandoned.done():
            self._abandoned.set_result(None)

    def added_to(self, result: RankResult) -> RankResult:
        """Return the result with the stored output of its rank."""
        rank = result.target.rank
        stdout, stderr = (bytes(self._kept.pop((rank, stream), b"")) for stream in STREAMS)
        return replace(result, stdout=stdout, stderr=stderr, truncated=rank in self._truncated)


class InputSource:
    """Lets every rank read all of the input at its own pace.

    For several ranks, the input is spooled to disk, since some may start late. For one rank, only
    the most recent bytes are kept, to be sent again after a lost connection.
    """

    def __init__(self, source: bytes | Readable, *, ranks: int) -> None:
        self._source = source
        self._spool: IO[bytes] | None = None
        self._size = 0
        self._recent = bytearray()
        self._reading: asyncio.Task[bytes] | None = None
        if ranks > 1 and not isinstance(source, bytes):
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the run
            weakref.finalize(self, self._spool.close)

    async def chunks(self, offset: int = 0) -> AsyncIterator[bytes]:
        """Yield the input from the byte `offset` to its end."""
        while chunk := await self._chunk_at(offset):
            offset += len(chunk)
            yield chunk

    async def _chunk_at(self, offset: int) -> bytes:
        if isinstance(self._source, bytes):
            return self._source[offset : offset + _CHUNK_BYTES]
        if offset >= self._size:
            self._reading = self._reading or asyncio.create_task(self._read_more(self._source))
            return await asyncio.shield(self._reading)
        if self._spool:
            return os.pread(self._spool.fileno(), _CHUNK_BYTES, offset)
        if (start := len(self._recent) - (self._size - offset)) < 0:
            raise HiveError("More input was in transit during the outage than hive can send again.")
        return bytes(self._recent[start : start + _CHUNK_BYTES])

    async def _read_more(self, source: Readable) -> bytes:
        if chunk := await _read(source):
            if self._spool:
                self._spool.write(chunk)
                self._spool.flush()
            else:
                self._recent += chunk
                del self._recent[:-_RECENT_BYTES]
            self._size += len(chunk)
            self._reading = None
        return chunk


async def _read(source: Readable) -> bytes:
    read = functools.partial(getattr(source, "read1", source.read), _CHUNK_BYTES)
    try:
        return await asyncio.wrap_future(in_daemon_thread(read))
    except (OSError, ValueError):
        return b""
