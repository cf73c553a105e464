"""Forwards a loopback port to wherever a function connects."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import NamedTuple, Protocol

from hive.core.errors import HiveError
from hive.core.remote import socket_owner

log = logging.getLogger("hive")

_CHUNK_BYTES = 8 * 1024**2  # More than an SSH channel ever holds; see ssh/connection.py.


class Forward(NamedTuple):
    """A port of this machine, and the host and the port or Unix socket that it leads to."""

    port: int
    host: str
    to: int | str


AUTO = Forward(0, "localhost", 0)
"""Stands for every port that the run listens on."""


class Reader(Protocol):
    async def read(self, n: int, /) -> bytes: ...


class Writer(Protocol):
    def write(self, data: bytes, /) -> None: ...
    async def drain(self) -> None: ...
    def write_eof(self) -> None: ...
    def close(self) -> None: ...


Socket = tuple[Reader, Writer]


@asynccontextmanager
async def forwarding(connect: Callable[[], Awaitable[Socket]], port: int) -> AsyncIterator[int]:
    """A client of another user, or whose far end cannot be reached, has its connection closed."""
    clients: set[asyncio.Task[None]] = set()
    reported: set[int] = set()

    async def serve(near_reader: Reader, near_writer: asyncio.StreamWriter) -> None:
        with closing(near_writer), suppress(HiveError, OSError):
            client, own = map(near_writer.get_extra_info, ("peername", "sockname"))
            if client and (uid := socket_owner.other_user(client, own)) is not None:
                if uid not in reported:
                    reported.add(uid)
                    log.warning("Port %d refused a connection of the user with id %d.", own[1], uid)
                return
            far_reader, far_writer = await connect()
            with closing(far_writer):
                await asyncio.gather(_pour(near_reader, far_writer), _pour(far_reader, near_writer))

    def accept(reader: Reader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(serve(reader, writer))
        clients.add(task)
        task.add_done_callback(clients.discard)

    try:
        server = await asyncio.start_server(accept, "127.0.0.1", port)
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise HiveError(f"Cannot listen on port {port} of this machine: {reason}.") from error
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for client in clients:
            client.cancel()
        await asyncio.gather(*clients, return_exceptions=True)


async def _pour(reader: Reader, writer: Writer) -> None:
    try:
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except Exception:  # noqa: BLE001 - however one side broke, the other learns it by the close
        writer.close()
