"""Passes a client's input to one rank, and resumes at the same byte after an outage."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from hive.core.domain.nodes import Target
from hive.core.errors import HiveError, NodeError
from hive.core.launch import folder
from hive.core.launch.reconnection import Reconnection
from hive.core.launch.streams import Input
from hive.core.remote import shell
from hive.core.remote.connection import Connection
from hive.core.remote.process import Process

_END_INPUT = """
until [ -s "$hive_dir/pid" ] || [ -s "$hive_dir/status" ] || [ ! -d "$hive_dir" ]; do
    sleep 0.02
done
! hive_alive input || kill "$hive_pid"
"""

log = logging.getLogger("hive")


class Feeder:
    """Input has sessions of its own, since the supervisor's stdin carries the heartbeats."""

    def __init__(
        self, target: Target, connect: Callable[[], Awaitable[Connection]], source: Input
    ) -> None:
        self._target, self._connect, self._source = target, connect, source
        self._sessions = 0

    async def feed(self, reconnection: Reconnection) -> None:
        """Pass on all of the input, or as much as the program takes, and then end it."""
        try:
            if await anext(self._source.chunks(), b""):
                while not await reconnection.retry(self._session):
                    pass
        except NodeError:
            raise
        except HiveError as error:  # An end of input would pass a part off as the whole.
            name = self._target.node.name
            log.warning("The program on %s gets no more input. %s", name, error.message)
        else:
            await reconnection.retry(self._end_input)

    async def _end_input(self) -> None:
        await (await self._connect()).run(folder.functions_for(self._target) + _END_INPUT)

    async def _session(self) -> bool:
        """Return whether nothing more is to be sent."""
        script = folder.functions_for(self._target) + shell.assign(sessions=self._sessions)
        pouring: asyncio.Task[None] | None = None
        said = b""
        connection = await self._connect()
        async with connection.stream(
            script + folder.scripts("forward_stdin"), stdin=True
        ) as process:
            try:
                async for stream, chunk in process:
                    said += chunk if stream == "stdout" else b""
                    if not pouring and b"\n" in said:
                        chunks = self._source.chunks(self._offset_in(said))
                        pouring = asyncio.create_task(_pour(chunks, process))
                        self._sessions += 1
            finally:
                if pouring:
                    pouring.cancel()
                    await asyncio.wait([pouring])
        if pouring and not pouring.cancelled():
            pouring.result()
        return bool(process.exit_code) or b"cut" not in said

    def _offset_in(self, said: bytes) -> int:
        if not (count := said.split()[0]).isdigit():
            raise HiveError("Its node could not record how much had arrived before the outage.")
        return int(count)


async def _pour(chunks: AsyncIterator[bytes], process: Process) -> None:
    try:
        async for chunk in chunks:
            if not await process.write(chunk):
                break
    finally:
        process.close_stdin()
