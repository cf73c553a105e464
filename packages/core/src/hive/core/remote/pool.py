"""Opens connections to nodes, shares them, and closes them."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Self

from hive.core.domain.nodes import Node
from hive.core.errors import NodeError
from hive.core.paths import local_user
from hive.core.remote.connection import Connection
from hive.core.remote.local import LocalConnection

if TYPE_CHECKING:
    from hive.core.remote.ssh.connection import SshConnection
    from hive.core.remote.ssh.dialer import Dialer


class Connections:
    """A pool of connections to nodes. Use it with `async with`, which closes them all.

    Keys, known hosts and jump hosts are loaded once, and shared by all nodes.
    """

    def __init__(self) -> None:
        self._dialer: Dialer | None = None
        self._open: dict[tuple[Node, str | None], SshConnection] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open.clear()
        if self._dialer:
            await self._dialer.close()

    async def to(self, node: Node, *, login: str | None = None) -> Connection:
        """Return a connection to a node, connecting or reconnecting if needed.

        Concurrent callers share one attempt and its failure. After an attempt that got no answer,
        further calls fail within a second while the node stays silent, and succeed as soon as it is
        back.

        Args:
            node: The node to connect to.
            login: The account to log in to. By default, the node's own user.

        Returns:
            The connection, which is shared with other callers.

        Raises:
            UnreachableError: The node does not answer.
            HostKeyError: The node's host key cannot be verified.
            NodeError: The node refused the login.
            InputError: The SSH settings are invalid.
        """
        if node.local:
            if login not in (None, local_user()):
                raise NodeError(
                    f"Cannot act as {login} on this machine without SSH.",
                    remedy=f"Give [nodes.{node.name}] an address.",
                )
            return LocalConnection(node)
        # asyncssh takes a third of a second to import, which work on this machine need not pay.
        from hive.core.remote.ssh.connection import SshConnection
        from hive.core.remote.ssh.dialer import Dialer

        self._dialer = self._dialer or Dialer()
        if (node, login) not in self._open:
            self._open[node, login] = SshConnection(node, login, self._dialer)
        connection = self._open[node, login]
        await connection.link()
        return connection

    def silent_for(self, node: Node) -> timedelta:
        """Return how long a node has failed to answer, without sending anything to it.

        Args:
            node: The node to ask about.

        Returns:
            The time for which a connection attempt or a new command has been unanswered. Any answer
            resets it, so it stays near zero for a node whose commands are merely slow.
        """
        return timedelta(seconds=self._dialer.silent_for(node) if self._dialer else 0)

    def close_idle(self) -> None:
        """Close the connections that have not been used since the previous call.

        A long-running server should call this periodically.
        """
        self._open = {
            key: connection
            for key, connection in self._open.items()
            if not connection.close_if_idle()
        }
