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
    """Hand on each rank's log so far, one rank after another. Returns why any could not be read."""
    async with _opened(targets, on_log, tail) as (_, logs):
        for each in logs:
            if not each.error:
                await each.catch_up()
    return {each.target: each.error.one_line for each in logs if each.error}


async def follow(targets: Sequence[Target], on_log: OnLog, *, tail: int | None) -> RunResult:
    """Hand on the logs as they grow, until the run ends. Cancelling this leaves the run alone."""
    async with _opened(targets, on_log, tail) as (connections, logs):
        errors = [each.error for each in logs if each.error]
        if len(errors) == len(logs):
            raise errors[0]
        following = [asyncio.create_task(each.follow()) for each in logs]
        ending = asyncio.create_task(Run.open(connections, targets[0].run or "").wait())
        try:
            done, _ = await asyncio.wait([ending, *following], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in (ending, *following):
                task.cancel()
            await asyncio.wait([ending, *following])
        await asyncio.gather(*(each.catch_up() for each in logs))
    if cut_short := fold_names(each.target.node.name for each in logs if each.error):
        log.warning("The end of the log on %s could not be read.", cut_short)
    return ending.result()


@dataclass
class _Log:
    """It knows how far it has read, so nothing is lost or repeated when a connection drops."""

    target: Target
    connections: Connections
    on_log: OnLog
    deliverer: Executor
    position: RankLog
    error: HiveError | None = None

    async def open(self) -> None:
        try:
            await self._connection()
        except HiveError as error:
            self.error = error

    async def catch_up(self) -> None:
        try:
            await self._pour(follow=False)
        except HiveError as error:
            self.error = error

    async def follow(self) -> None:
        """It never returns."""
        if self.error:
            self._warn()
        while True:
            try:
                await self._pour(follow=True)
                await asyncio.Future()  # The rank has ended, and its log is complete.
            except NodeError as error:
                known, self.error = self.error, error
                if not known:
                    self._warn()
            await asyncio.sleep(_PAUSE_S)

    def _warn(self) -> None:
        log.warning("%s Still trying.", self.error and self.error.one_line)

    async def _pour(self, *, follow: bool) -> None:
        connection = await self._connection()
        self.error = None
        async with aclosing(self.position.read(connection, follow=follow)) as chunks:
            async for chunk in chunks:
                delivery = self.deliverer.submit(self.on_log, self.target, chunk)
                await asyncio.shield(asyncio.wrap_future(delivery))

    async def _connection(self) -> Connection:
        return await self.connections.to(self.target.node, login=self.target.login)


@asynccontextmanager
async def _opened(
    targets: Sequence[Target], on_log: OnLog, tail: int | None
) -> AsyncIterator[tuple[Connections, list[_Log]]]:
    # Not in the loop's thread: a pager that stops reading would stall every connection.
    deliverer = ThreadPoolExecutor(1)
    try:
        async with Connections() as connections:
            logs = [
                _Log(target, connections, on_log, deliverer, RankLog(target, tail=tail))
                for target in targets
            ]
            await asyncio.gather(*(each.open() for each in logs))
            yield connections, logs
    finally:
        await asyncio.to_thread(deliverer.shutdown)
