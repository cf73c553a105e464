"""Refuses every address but loopback, in the test process and in each Python that it starts."""

import ipaddress
import socket
import sys


class NotLoopbackError(BaseException):
    """Not an Exception, so that no handler in the product can take it for a dead node."""


def is_loopback(host):
    if isinstance(host, bytes):
        host = host.decode()
    if host in (None, "", "localhost"):
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def audit(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        sock, address = arguments
        host = address[0] if sock.family in (socket.AF_INET, socket.AF_INET6) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        # AI_NUMERICHOST only parses an address, and asks nobody. The event leaves the flags out.
        parsing = sys._getframe(1).f_locals.get("flags") == socket.AI_NUMERICHOST
        host = None if parsing or arguments[0] == socket.gethostname() else arguments[0]
    else:
        return
    if not is_loopback(host):
        raise NotLoopbackError(f"A test tried to reach {host!r}.")


sys.addaudithook(audit)
