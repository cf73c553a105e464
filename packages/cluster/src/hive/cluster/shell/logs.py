"""Reads the logs that a run's ranks keep on their nodes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from hive.core import (
    Connection,
    Connections,
    HiveError,
    NodeError,
    RankLog,
    Run,
    RunResult,
    Target,
    fold_names,
)

OnLog = Callable[[Target, bytes], object]

_PAUSE_S = 2

log = logging.getLogger("hive")


async def read(targets: Sequence[Target], on_log: OnLog, *, tail: int | None) -> dict[Target, str]:
    """Pass each rank's log so far to `on_log`, rank by rank, and return the errors by rank."""
    async with _open_readers(targets, on_log, tail) as (_, readers):
        for reader in readers:
            if not reader.error:
                await reader.catch_up()
    return {reader.target: reader.error.one_line for reader in readers if reader.error}


async def follow(targets: Sequence[Target], on_log: OnLog, *, tail: int | None) -> RunResult:
    """Pass the logs to `on_log` until the run ends. Cancelling this leaves the run going."""
    async with _open_readers(targets, on_log, tail) as (connections, readers):
        errors = [reader.error for reader in readers if reader.error]
        if len(errors) == len(readers):
            raise errors[0]
        following = [asyncio.create_task(reader.follow()) for reader in readers]
        ending = asyncio.create_task(Run.open(connections, targets[0].run or "").wait())
        try:
            done, _ = await asyncio.wait([ending, *following], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in (ending, *following):
                task.cancel()
            await asyncio.wait([ending, *following])
        await asyncio.gather(*(reader.catch_up() for reader in readers))
    if cut_short := fold_names(reader.target.node.name for reader in readers if reader.error):
        log.warning("The end of the log on %s could not be read.", cut_short)
    return ending.result()


@dataclass
class _LogReader:
    """Reads one rank's log, and resumes at the same position after a dropped connection."""

    target: Target
    connections: Connections
    on_log: OnLog
    executor: Executor
    position: RankLog
    error: HiveError | None = None

    async def open(self) -> None:
        try:
            await self._connection()
        except HiveError as error:
            self.error = error

    async def catch_up(self) -> None:
        try:
            await self._stream(follow=False)
        except HiveError as error:
            self.error = error

    async def follow(self) -> None:
        """Stream the log until the task is cancelled, and reconnect after failures."""
        if self.error:
            self._warn()
        while True:
            try:
                await self._stream(follow=True)
                await asyncio.Future()  # The rank has ended, and its log is complete.
            except NodeError as error:
                previous_error, self.error = self.error, error
                if not previous_error:
                    self._warn()
            await asyncio.sleep(_PAUSE_S)

    def _warn(self) -> None:
        log.warning("%s Still trying.", self.error and self.error.one_line)

    async def _stream(self, *, follow: bool) -> None:
        connection = await self._connection()
        self.error = None
        async with aclosing(self.position.read(connection, follow=follow)) as chunks:
            async for chunk in chunks:
                delivery = self.executor.submit(self.on_log, self.target, chunk)
                await asyncio.shield(asyncio.wrap_future(delivery))

    async def _connection(self) -> Connection:
        return await self.connections.to(self.target.node, login=self.target.login)


@asynccontextmanager
async def _open_readers(
    targets: Sequence[Target], on_log: OnLog, tail: int | None
) -> AsyncIterator[tuple[Connections, list[_LogReader]]]:
    # Output is delivered in its own thread, or a pager that stops reading would stall every
    # connection.
    executor = ThreadPoolExecutor(1)
    try:
        async with Connections() as connections:
            readers = [
                _LogReader(target, connections, on_log, executor, RankLog(target, tail=tail))
                for target in targets
            ]
            await asyncio.gather(*(reader.open() for reader in readers))
            yield connections, readers
    finally:
        await asyncio.to_thread(executor.shutdown)
