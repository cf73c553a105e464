"""Asks Linux which user's program has connected to a loopback port.

It uses sock_diag(7), which finds one socket by its two ends. Reading /proc/net/tcp instead would
take longer with every socket on the machine, and can skip a row while others come and go.
"""

import os
import socket
import struct
import sys
from contextlib import suppress

Endpoint = tuple[str, int]

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_STATES = 0xFFFFFFFF
_TCP_LISTEN = 10
_LOOPBACK_INTERFACE = 1
_ANY_COOKIE = b"\xff" * 8

_HEADER = struct.Struct("=IHH8x")
"""nlmsghdr: length, type and flags."""
_REQUEST = struct.Struct("=BB2xI36sI8s")
"""inet_diag_req_v2: family, protocol, states, both ends, interface and cookie."""
_ENDS = struct.Struct("!HH16s16s")
"""The start of inet_diag_sockid: the local and the remote port, and then their addresses."""
_REPLY = struct.Struct("=xB62xII")
"""inet_diag_msg: state, user id and inode."""


def other_user(client: Endpoint, server: Endpoint) -> int | None:
    """Return the client's user id if it is known to belong to another user, or else None.

    Root does not count as another user, since it could take the user's keys anyway, and Docker and
    WSL relay connections as root. Nor does the user who started this process with sudo.
    """
    uid = socket_owner(client, server)
    is_own = uid in (0, os.geteuid()) or str(uid) == os.environ.get("SUDO_UID")
    return None if is_own else uid


def socket_owner(local: Endpoint, remote: Endpoint) -> int | None:
    """Return the user id of the TCP socket with these IPv4 ends, which may be an IPv6 socket.

    It is None on a system that cannot tell, such as macOS, WSL 1 or gVisor, and for a socket of a
    virtual machine's host. It is also None once the program has closed the socket, since Linux
    then forgets its owner.
    """
    reply = _ask_kernel(_request(local, remote))
    if len(reply) < _HEADER.size + _REPLY.size:
        return None
    _, kind, _ = _HEADER.unpack_from(reply)
    state, uid, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # If no connection has these ends, the kernel answers with whatever listens on the local one.
    is_open = kind == _SOCK_DIAG_BY_FAMILY and state != _TCP_LISTEN and inode != 0
    return uid if is_open else None


def _request(local: Endpoint, remote: Endpoint) -> bytes:
    ends = _ENDS.pack(local[1], remote[1], socket.inet_aton(local[0]), socket.inet_aton(remote[0]))
    body = _REQUEST.pack(
        socket.AF_INET, socket.IPPROTO_TCP, _ALL_STATES, ends, _LOOPBACK_INTERFACE, _ANY_COOKIE
    )
    return _HEADER.pack(_HEADER.size + len(body), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + body


def _ask_kernel(request: bytes) -> bytes:
    """Return the kernel's reply, or no bytes. The reply is ready at once, so this never blocks."""
    if sys.platform == "linux":
        with (
            suppress(OSError),
            socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel,
        ):
            kernel.send(request)
            return kernel.recv(8192, socket.MSG_DONTWAIT)
    return b""
