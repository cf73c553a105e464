"""This machine, without SSH."""

import asyncio
import os
from asyncio.subprocess import PIPE, SubprocessStreamProtocol
from contextlib import suppress
from pathlib import Path

from hive.core.errors import NodeError
from hive.core.remote import shell, tunnels
from hive.core.remote.connection import Connection
from hive.core.remote.process import Channel, Stream

_CHUNK_BYTES = 256 * 1024
_EXIT_TIMEOUT_S = 5


class LocalConnection(Connection):
    async def _open_channel(self) -> Channel:
        loop = asyncio.get_running_loop()
        try:
            # Its own session, as sshd gives, so that Ctrl-C reaches it only through hive.
            transport, protocol = await loop.subprocess_exec(
                lambda: SubprocessStreamProtocol(_CHUNK_BYTES, loop),
                *("/bin/sh", "-c", shell.BOOTSTRAP),
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise NodeError(
                f"Cannot start a shell here: {os.strerror(error.errno or 0)}."
            ) from error
        return _LocalChannel(transport, asyncio.subprocess.Process(transport, protocol, loop))

    async def _open_socket(self, host: str, port_or_path: int | str) -> tunnels.Socket:
        if isinstance(port_or_path, int):
            return await asyncio.open_connection(host, port_or_path)
        return await asyncio.open_unix_connection(Path.home() / port_or_path.removeprefix("~/"))


class _LocalChannel:
    def __init__(
        self, transport: asyncio.SubprocessTransport, process: asyncio.subprocess.Process
    ) -> None:
        assert process.stdin
        self._transport = transport
        self._process = process
        self._stdin = process.stdin

    async def read(self, stream: Stream) -> bytes:
        reader: asyncio.StreamReader = getattr(self._process, stream)
        return await reader.read(_CHUNK_BYTES)

    async def write(self, data: bytes) -> bool:
        if self._stdin.is_closing():
            return False
        try:
            self._stdin.write(data)
            await self._stdin.drain()
        except ConnectionError:
            return False
        return True

    def close_stdin(self) -> None:
        self._stdin.close()

    async def close(self) -> None:
        # asyncio waits for the pipes as well as the process, and a background child may hold them.
        for descriptor in range(3):
            if pipe := self._transport.get_pipe_transport(descriptor):
                pipe.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_TIMEOUT_S)
        self._transport.close()
