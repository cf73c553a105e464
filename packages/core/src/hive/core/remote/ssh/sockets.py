"""Opens the TCP connection to an SSH server."""

import asyncio
import socket
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

RETRY_S = 0.7
"""The time between attempts. It is chosen to miss the kernel's retries, at whole seconds."""

_Address = tuple[socket.AddressFamily, socket.SocketKind, int, str, Any]


async def open_socket(
    host: str, port: int, *, family: int = socket.AF_UNSPEC, sources: Sequence[str] = ()
) -> socket.socket:
    """Connect to the first of the host's addresses that answers. The caller sets the time limit.

    The kernel waits ever longer between its retries, and would miss a network that has come back by
    many seconds. So a new attempt is made at short intervals, while the first one stays open for a
    host that is merely far away. With `sources`, it connects from one of those addresses.
    """
    loop = asyncio.get_running_loop()
    look_up = partial(loop.getaddrinfo, family=family, type=socket.SOCK_STREAM)
    addresses = deque[_Address](await look_up(host, port))
    source_addresses = [address for source in sources for address in await look_up(source, 0)]
    attempts: dict[asyncio.Task[socket.socket], _Address] = {}
    try:
        while True:
            address = addresses[0]
            addresses.rotate(-1)
            for retry in [task for task, attempted in attempts.items() if attempted == address][1:]:
                _discard(retry)
                del attempts[retry]
            attempts[asyncio.create_task(_connect(address, source_addresses))] = address
            done, _ = await asyncio.wait(attempts, timeout=RETRY_S, return_when="FIRST_COMPLETED")
            for task in done:
                address = attempts.pop(task)
                try:
                    return task.result()
                except OSError:
                    if not (addresses := deque(a for a in addresses if a != address)):
                        raise
    finally:
        for task in attempts:
            _discard(task)


async def _connect(address: _Address, sources: Sequence[_Address]) -> socket.socket:
    family, kind, protocol, _, where = address
    connection = socket.socket(family, kind, protocol)
    try:
        connection.setblocking(False)
        if sources:
            connection.bind(_source_for(family, sources))
        await asyncio.get_running_loop().sock_connect(connection, where)
    except BaseException:
        connection.close()
        raise
    return connection


def _source_for(family: socket.AddressFamily, sources: Sequence[_Address]) -> Any:
    for source in sources:
        if source[0] == family:
            return source[4]
    raise OSError("BindAddress or BindInterface gives no address of the host's IP version")


def _discard(attempt: asyncio.Task[socket.socket]) -> None:
    if not attempt.cancel() and not attempt.exception():
        attempt.result().close()
