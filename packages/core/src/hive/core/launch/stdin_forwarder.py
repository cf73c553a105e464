"""Passes a client's input to one rank, and resumes at the same byte after an outage."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from hive.core.domain.nodes import Target
from hive.core.errors import HiveError, NodeError
from hive.core.launch import folder
from hive.core.launch.reconnection import Reconnection
from hive.core.launch.streams import InputSource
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


class StdinForwarder:
    """Sends stdin to a rank in separate sessions, as the supervisor's stdin carries heartbeats."""

    def __init__(
        self, target: Target, connect: Callable[[], Awaitable[Connection]], source: InputSource
    ) -> None:
        self._target, self._connect, self._source = target, connect, source
        self._sessions = 0

    async def feed(self, reconnection: Reconnection) -> None:
        """Send all of the input, or as much as the program reads, and then close it."""
        try:
            if await anext(self._source.chunks(), b""):
                while not await reconnection.retry(self._session):
                    pass
        except NodeError:
            raise
        except HiveError as error:  # Closing stdin here would make the partial input look complete.
            name = self._target.node.name
            log.warning("The program on %s gets no more input. %s", name, error.message)
        else:
            await reconnection.retry(self._end_input)

    async def _end_input(self) -> None:
        await (await self._connect()).run(folder.functions_for(self._target) + _END_INPUT)

    async def _session(self) -> bool:
        """Send input until the session ends, and return whether all of it has been sent."""
        script = folder.functions_for(self._target) + shell.assign(sessions=self._sessions)
        sender: asyncio.Task[None] | None = None
        reply = b""
        connection = await self._connect()
        async with connection.stream(
            script + folder.scripts("forward_stdin"), stdin=True
        ) as process:
            try:
                async for stream, chunk in process:
                    reply += chunk if stream == "stdout" else b""
                    if not sender and b"\n" in reply:
                        chunks = self._source.chunks(self._offset_in(reply))
                        sender = asyncio.create_task(_write_all(chunks, process))
                        self._sessions += 1
            finally:
                if sender:
                    sender.cancel()
                    await asyncio.wait([sender])
        if sender and not sender.cancelled():
            sender.result()
        return bool(process.exit_code) or b"cut" not in reply

    def _offset_in(self, reply: bytes) -> int:
        if not (count := reply.split()[0]).isdigit():
            raise HiveError("The node could not record how much input it had before the outage.")
        return int(count)


async def _write_all(chunks: AsyncIterator[bytes], process: Process) -> None:
    try:
        async for chunk in chunks:
            if not await process.write(chunk):
                break
    finally:
        process.close_stdin()
