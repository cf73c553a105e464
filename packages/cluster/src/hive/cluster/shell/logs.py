"""Reads the logs that a run's ranks keep on their nodes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass

from hive.core import (
    Connection,
    Connections,
    HiveError,
    NodeError,
    Run,
    RunResult,
    Target,
    fold_names,
    quote_path,
    run_folder,
)

OnLog = Callable[[Target, bytes], object]

_PAUSE_S = 2
_START = """
[ -d "$folder" ] || { echo "The run's folder is gone." >&2; exit 1; }
[ -n "$lines" ] && [ -e "$folder/log" ] || exit 0
echo $(($(wc -c <"$folder/log") - $(tail -n "$lines" "$folder/log" | wc -c)))
"""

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
    offset: int = 0
    error: HiveError | None = None

    async def open(self, tail: int | None) -> None:
        script = f"folder={self._folder}\nlines={'' if tail is None else int(tail)}{_START}"
        try:
            start = (await (await self._connection()).run(script, check=True)).stdout.strip()
        except HiveError as error:
            self.error = error
        else:
            self.offset = int(start) if start.isdigit() else 0

    async def catch_up(self) -> None:
        try:
            await self._pour("")
        except NodeError as error:
            self.error = error

    async def follow(self) -> None:
        """It never returns."""
        if self.error:
            self._warn()
        while True:
            try:
                await self._pour("-f")
            except NodeError as error:
                known, self.error = self.error, error
                if not known:
                    self._warn()
            await asyncio.sleep(_PAUSE_S)

    def _warn(self) -> None:
        log.warning("%s Still trying.", self.error and self.error.one_line)

    async def _pour(self, flags: str) -> None:
        script = f"exec tail {flags} -c +{self.offset + 1} {self._folder}/log 2>/dev/null"
        async with (await self._connection()).stream(script) as process:
            self.error = None
            async for _, chunk in process:
                self.offset += len(chunk)
                delivery = self.deliverer.submit(self.on_log, self.target, chunk)
                await asyncio.shield(asyncio.wrap_future(delivery))

    async def _connection(self) -> Connection:
        return await self.connections.to(self.target.node, login=self.target.login)

    @property
    def _folder(self) -> str:
        return quote_path(run_folder(self.target))


@asynccontextmanager
async def _opened(
    targets: Sequence[Target], on_log: OnLog, tail: int | None
) -> AsyncIterator[tuple[Connections, list[_Log]]]:
    # Not in the loop's thread: a pager that stops reading would stall every connection.
    deliverer = ThreadPoolExecutor(1)
    try:
        async with Connections() as connections:
            logs = [_Log(target, connections, on_log, deliverer) for target in targets]
            await asyncio.gather(*(each.open(tail) for each in logs))
            yield connections, logs
    finally:
        await asyncio.to_thread(deliverer.shutdown)
