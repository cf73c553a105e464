"""Tells whose program has connected to a loopback port, from Linux's table of TCP sockets."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ALREADY_CLOSED = "its program closed it before hive could tell whose it was"

_IPV4_TABLE, _IPV6_TABLE = Path("/proc/net/tcp"), Path("/proc/net/tcp6")
_UID, _INODE = 7, 9
_NO_PEER = ("0.0.0.0", 0)

Endpoint = tuple[str, int]


def refusal(client: Endpoint, server: Endpoint) -> str | None:
    """Return why the client may not use this user's port, or None if it may.

    Root may, since it could take the user's keys anyway, and Docker and WSL relay as root.
    """
    table = list(_rows(_IPV4_TABLE))
    if not _find(table, server, _NO_PEER):
        return None  # This system has no such table.
    row = _find(table, client, server)
    row = row or _find(list(_rows(_IPV6_TABLE)), client, server, mapped=True)
    if row and row[_INODE] != "0":
        uid = int(row[_UID])
        return None if uid in (0, os.geteuid()) else f"it came from the user with id {uid}"
    # A connection of which the table has only our end comes from the host of a virtual machine.
    if not row and _find(table, server, client):
        return None
    return ALREADY_CLOSED


def _rows(table: Path) -> Iterator[list[str]]:
    with suppress(OSError):
        yield from map(str.split, table.read_text().splitlines())


def _find(
    table: list[list[str]], local: Endpoint, remote: Endpoint, *, mapped: bool = False
) -> list[str] | None:
    wanted = [_as_listed(end, mapped=mapped) for end in (local, remote)]
    return next((row for row in table if row[1:3] == wanted), None)


def _as_listed(endpoint: Endpoint, *, mapped: bool) -> str:
    """Spell an endpoint as the table does: in words of the machine's own byte order.

    An IPv6 socket, as Java opens, has an IPv4 address in its `mapped` form.
    """
    address, port = endpoint
    packed = socket.inet_pton(socket.AF_INET6, f"::ffff:{address}")[0 if mapped else -4 :]
    words = "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed))
    return f"{words}:{port:04X}"
