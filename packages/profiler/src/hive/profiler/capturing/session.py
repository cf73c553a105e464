"""What the sources of one capture share: a start, an early end, and a folder."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Iterable, Mapping
from pathlib import Path
from typing import Any

from hive.core import Connections, HiveError, Node
from hive.profiler.capturing.options import Options

_STRAGGLER_S = 3


class Session:
    def __init__(self, options: Options, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.connections = Connections()
        self.stopping = asyncio.Event()
        self.files: dict[Path, str] = {}
        """Each with the host or process that it is from."""
        self.nodes: dict[Path, Node] = {}
        """The node of each file that may hold the work of devices."""
        self.missing: dict[str, HiveError] = {}
        self.warnings: list[str] = []
        self._awaited: set[str] = set()
        self._sources = 0
        self._ready = asyncio.Event()
        self._ready_ns = 0

    async def each(self, work: Mapping[str, Awaitable[None]], *, instead_of: str = "") -> None:
        """Do the work for each named source at once. One that fails does not stop the rest."""
        self._awaited = (self._awaited - {instead_of}) | set(work)
        self._sources += len(work) - bool(instead_of)
        await _settled(self._one(source, job) for source, job in work.items())

    async def _one(self, source: str, work: Awaitable[None]) -> None:
        try:
            await work
        except HiveError as error:
            self.missing[source] = error
        finally:
            self._arrive(source)

    async def all_ready(self, source: str) -> int | None:
        """Wait for the other sources, though not for long. Gives the Unix time in nanoseconds at
        which the wait ended for all, or None for a source that is alone."""
        self._arrive(source)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._ready.wait(), _STRAGGLER_S)
        self._go()
        return self._ready_ns if self._sources > 1 else None

    def _arrive(self, source: str) -> None:
        self._awaited.discard(source)
        if not self._awaited:
            self._go()

    def _go(self) -> None:
        self._ready_ns = self._ready_ns or time.time_ns()
        self._ready.set()

    async def pause(self, seconds: float) -> bool:
        """Returns False, and early, if the capture is to end."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.stopping.wait(), seconds)
        return not self.stopping.is_set()

    async def is_stopped_before(self, work: asyncio.Future[Any]) -> bool:
        stopping = asyncio.ensure_future(self.stopping.wait())
        try:
            await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopping.cancel()
        return not work.done()

    def file_for(self, source: str, suffix: str) -> Path:
        return self.folder / (re.sub(r"[^\w.-]+", "_", source).strip("_.") + suffix)


async def _settled(work: Iterable[Awaitable[None]]) -> None:
    """Lets everything end before a cancellation or a bug is raised, so that each can clean up."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if outcome:
            raise outcome
