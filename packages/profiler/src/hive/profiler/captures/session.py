"""The state that all sources of one capture share."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Iterable, Mapping
from pathlib import Path
from typing import Any

from hive.core import Connections, HiveError, Node
from hive.profiler.captures.options import CaptureOptions

_READY_TIMEOUT_S = 3


class CaptureSession:
    """Starts the sources together, stops them early on request, and collects their results."""

    def __init__(self, options: CaptureOptions, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.connections = Connections()
        self.stopping = asyncio.Event()
        self.files: dict[Path, str] = {}
        """The trace files, each with the host or process that it came from."""
        self.nodes: dict[Path, Node] = {}
        """The node of each file that may hold the work of devices."""
        self.missing: dict[str, HiveError] = {}
        self.warnings: list[str] = []
        self._pending: set[str] = set()
        self._source_count = 0
        self._ready = asyncio.Event()
        self._ready_ns = 0

    async def run_all(self, work: Mapping[str, Awaitable[None]], *, instead_of: str = "") -> None:
        """Run the work of all named sources at once, noting each failure in `missing`.

        `instead_of` names a source that these replace, such as a rank that has profiler servers.
        """
        self._pending = (self._pending - {instead_of}) | set(work)
        self._source_count += len(work) - bool(instead_of)
        await _gather_all(self._run_source(source, job) for source, job in work.items())

    async def _run_source(self, source: str, work: Awaitable[None]) -> None:
        try:
            await work
        except HiveError as error:
            self.missing[source] = error
        finally:
            self._mark_ready(source)

    async def wait_for_other_sources(self, source: str) -> int | None:
        """Wait a short while for the other sources to be ready, so that all start together.

        Return the Unix time in nanoseconds at which the wait ended, which is the same for all, or
        None if this is the only source.
        """
        self._mark_ready(source)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._ready.wait(), _READY_TIMEOUT_S)
        self._release()
        return self._ready_ns if self._source_count > 1 else None

    def _mark_ready(self, source: str) -> None:
        self._pending.discard(source)
        if not self._pending:
            self._release()

    def _release(self) -> None:
        self._ready_ns = self._ready_ns or time.time_ns()
        self._ready.set()

    async def pause(self, seconds: float) -> bool:
        """Sleep and return True, or return False as soon as the capture is told to stop."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.stopping.wait(), seconds)
        return not self.stopping.is_set()

    async def is_stopped_before(self, work: asyncio.Future[Any]) -> bool:
        """Wait for `work`, and return True if the capture is told to stop before it is done."""
        stopping = asyncio.ensure_future(self.stopping.wait())
        try:
            await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopping.cancel()
        return not work.done()

    def trace_path(self, source: str, suffix: str) -> Path:
        """Return the path for a source's trace, with unsafe characters replaced."""
        return self.folder / (re.sub(r"[^\w.-]+", "_", source).strip("_.") + suffix)


async def _gather_all(work: Iterable[Awaitable[None]]) -> None:
    """Let every task end before raising a cancellation or a bug, so that each can clean up."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if outcome:
            raise outcome
