"""The authentication and forwarding rules of a sandbox node's SSH server."""

import asyncio
import ipaddress
import logging
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import IO

import asyncssh

from hive.cluster.providers.local import node_environment
from hive.cluster.providers.local.node_environment import NodeFolder
from hive.cluster.providers.local.sshd.session import Session

ORPHAN_CHECK_S = 2.0

# Some versions of asyncssh spell out what the option stands for.
_RESTRICT = {
    *("restrict", "no-pty", "no-user-rc"),
    *("no-agent-forwarding", "no-port-forwarding", "no-x11-forwarding"),
}


async def serve(folder: NodeFolder, listener: socket.socket, pid_file: IO[str]) -> None:
    """Serve SSH until the node's folder is removed, after which nothing could find this server."""
    await asyncssh.listen(
        sock=listener,
        backlog=socket.SOMAXCONN,
        server_factory=lambda: Server(folder),
        server_host_keys=[folder.host_key],
        config=None,
        encoding=None,
        line_editor=False,
        agent_forwarding=False,
        gss_host=None,
        x509_trusted_certs=None,
    )
    while _is_at(pid_file, folder.pid_file):  # noqa: ASYNC110 - no event signals a file's removal
        await asyncio.sleep(ORPHAN_CHECK_S)


class Server(asyncssh.SSHServer):
    """Handles one client's connection."""

    def __init__(self, folder: NodeFolder) -> None:
        self._folder = folder

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        """Keep the connection, whose addresses the sessions need."""
        self._connection = conn

    def connection_lost(self, exc: Exception | None) -> None:
        """Log a disconnection that neither the client nor the network caused."""
        if exc and not isinstance(exc, asyncssh.Error | ConnectionError):
            logging.getLogger("hive").error("%s dropped a client", self._folder.name, exc_info=exc)

    def public_key_auth_supported(self) -> bool:
        """Offer public-key authentication, and no other kind."""
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        """Accept the current user, with the sandbox's key or one in the node's authorized_keys."""
        allowed = asyncssh.read_public_key(self._folder.login_key.with_suffix(".pub"))
        return username == node_environment.login_name() and (
            key == allowed or self._is_listed(key)
        )

    def _is_listed(self, key: asyncssh.SSHKey) -> bool:
        """Return whether authorized_keys lists the key with no option, since none is enforced."""
        try:
            listed = asyncssh.read_authorized_keys(str(self._folder.home / ".ssh/authorized_keys"))
        except (OSError, ValueError):
            return False
        options = listed.validate(key, "localhost", "127.0.0.1")
        return options is not None and options.keys() <= _RESTRICT

    def session_requested(self) -> Session:
        """Create a session with the node's environment."""
        client = "{} {}".format(*self._connection.get_extra_info("peername"))
        address, port = self._connection.get_extra_info("sockname")
        variables = node_environment.for_sessions(self._folder) | {
            "SSH_CONNECTION": f"{client} {address} {port}",
            "SSH_CLIENT": f"{client} {port}",
        }
        return Session(self._folder, variables)

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> bool:
        """Allow TCP forwarding to loopback addresses only."""
        if not _is_loopback(dest_host):
            raise asyncssh.ChannelOpenError(
                asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, "A sandbox forwards to loopback only"
            )
        return True

    def unix_connection_requested(self, dest_path: str) -> bool:
        """Allow forwarding to any Unix socket."""
        return True


def _is_at(file: IO[str], path: Path) -> bool:
    """Return whether `path` still names this open file."""
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
