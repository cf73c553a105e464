"""Forwards a loopback port to a socket that a given function opens."""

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
    """The reading half of a socket, from asyncio or asyncssh."""

    async def read(self, n: int, /) -> bytes:
        """Return up to `n` bytes, or no bytes at the end."""


class Writer(Protocol):
    """The writing half of a socket, from asyncio or asyncssh."""

    def write(self, data: bytes, /) -> None:
        """Queue bytes for sending."""

    async def drain(self) -> None:
        """Wait until the queue has room again."""

    def write_eof(self) -> None:
        """Close the sending direction only."""

    def close(self) -> None:
        """Close the socket."""


Socket = tuple[Reader, Writer]


@asynccontextmanager
async def forwarding(connect: Callable[[], Awaitable[Socket]], port: int) -> AsyncIterator[int]:
    """Listen on a loopback port, yield its number, and relay each client to `connect()`.

    A client is disconnected if it belongs to another user, or if `connect` fails.
    """
    clients: set[asyncio.Task[None]] = set()
    reported: set[int] = set()

    async def serve(client_reader: Reader, client_writer: asyncio.StreamWriter) -> None:
        with closing(client_writer), suppress(HiveError, OSError):
            client, server_end = map(client_writer.get_extra_info, ("peername", "sockname"))
            if client and (uid := socket_owner.other_user(client, server_end)) is not None:
                if uid not in reported:
                    reported.add(uid)
                    log.warning(
                        "Port %d refused a connection of the user with id %d.", server_end[1], uid
                    )
                return
            remote_reader, remote_writer = await connect()
            with closing(remote_writer):
                await asyncio.gather(
                    _relay(client_reader, remote_writer), _relay(remote_reader, client_writer)
                )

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


async def _relay(reader: Reader, writer: Writer) -> None:
    try:
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except Exception:  # noqa: BLE001 - however one side broke, the other learns it by the close
        writer.close()
