"""Runs commands, terminals and tunnels on a node over SSH."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import asyncssh

from hive.core.domain.nodes import Node
from hive.core.errors import NodeError, UnreachableError
from hive.core.remote import shell, tunnels
from hive.core.remote.connection import Connection
from hive.core.remote.interactive import RemoteTerminal
from hive.core.remote.process import Channel, Stream
from hive.core.remote.ssh.dialer import Dialer
from hive.core.remote.ssh.routes import Route

# sshd's default MaxSessions is 10, and it frees a session a moment after we do.
_SESSIONS_PER_LINK = 8
# asyncssh reopens a channel's whole window on every read. To get back-pressure, each read must
# therefore take all that has arrived, which is at most two windows.
_MAX_WINDOW = 2 * 1024**2
_CHUNK_BYTES = 4 * _MAX_WINDOW
_MIN_WINDOW = 128 * 1024
_TOTAL_WINDOW_BYTES = 8 * 1024**2
_STALLED_AFTER = 0.2
"""The share of the connect timeout for which a link may leave a new session unanswered."""
_CONNECTION_ERRORS = (asyncssh.Error, OSError)

SshProcess = asyncssh.SSHClientProcess[bytes]


@dataclass
class Link:
    """One SSH transport connection, with the number of sessions that it still has room for."""

    ssh: asyncssh.SSHClientConnection
    route: Route
    free_sessions: int = _SESSIONS_PER_LINK
    used: bool = False
    """Whether a session has been asked for."""
    proven: bool = False
    """Whether a session has been granted. The first can take long, as PAM runs before it."""


class SshConnection(Connection):
    """A connection to a node over SSH, which spreads its sessions over one or more links.

    It opens another link when the existing ones are full, since a command that kills the others
    must never wait for them. It also does so when they stall. Stalled links stay open for the
    commands that they carry, and the new dial either reaches the node or shows that it is silent.
    """

    def __init__(self, node: Node, login: str | None, dialer: Dialer) -> None:
        super().__init__(node)
        self._dialer = dialer
        self._login = login
        self._links: list[Link] = []
        self._dial: tuple[asyncio.Task[asyncssh.SSHClientConnection], Route] | None = None
        self._stalled_at = 0.0
        self._idle = False

    def close_if_idle(self) -> bool:
        """Close the links and return True, if they have been unused since the previous call."""
        was_idle, self._idle = self._idle, True
        self._collect_dial()
        if (
            not was_idle
            or self._dial
            or any(k.free_sessions < _SESSIONS_PER_LINK for k in self._links)
        ):
            return False
        for link in self._links:
            link.ssh.close()
        return True

    async def link(self) -> Link:
        """Return a link with room for a session. Callers that need a new one share one dial."""
        self._idle = False
        while True:
            if dialled := self._collect_dial():
                return dialled
            self._links = [link for link in self._links if not link.ssh.is_closed()]
            for link in self._links:
                if link.free_sessions > 0 and self._dialer.heard_at(link.ssh) > self._stalled_at:
                    return link
            if not self._dial:
                route = await self._dialer.route(self.node, self._login)
                # Another caller may have dialled while the SSH config's commands ran.
                self._dial = self._dial or (self._dialer.start_dial(route), route)
            await self._dialer.wait_briefly(*self._dial)

    def _collect_dial(self) -> Link | None:
        """Clear a dial that has ended, and return its link if it has made one."""
        if not self._dial or not self._dial[0].done():
            return None
        (dial, route), self._dial = self._dial, None
        if dial.cancelled() or dial.exception():
            return None
        self._links.append(Link(dial.result(), route))
        return self._links[-1]

    def _tolerate_silence(self, reconnect_timeout: timedelta) -> None:
        self._dialer.tolerate_silence(reconnect_timeout.total_seconds())

    async def _open_channel(self, line: str) -> Channel:
        # The shell does nothing until its script is sent, so asking for it twice is safe.
        started = await self._start(f"exec sh -c '{line}'", repeatable=True, request_pty=False)
        return _SshChannel(*started)

    async def _open_terminal(self, line: str | None, size: os.terminal_size) -> RemoteTerminal:
        kind = os.environ.get("TERM") or "xterm"
        process, link = await self._start(line, request_pty="force", term_type=kind, term_size=size)
        return _SshTerminal(process, link, self.node.name)

    async def _start(
        self, line: str | None, *, repeatable: bool = False, **options: Any
    ) -> tuple[SshProcess, Link]:
        stall_fraction = _STALLED_AFTER
        while True:
            link = await self.link()
            link.free_sessions -= 1
            fresh, link.used = not link.used, True
            share = _TOTAL_WINDOW_BYTES // self._dialer.link_count
            options["window"] = min(max(share, _MIN_WINDOW), _MAX_WINDOW)
            limit_s = None
            if repeatable and link.proven:
                self._dialer.reachability(link.route).expect_answer(link.route.timeout_s)
                limit_s = stall_fraction * link.route.timeout_s
            opening = asyncio.ensure_future(link.ssh.create_process(line, encoding=None, **options))
            if not await self._is_answered(opening, link, limit_s):
                self._stalled_at, stall_fraction = time.monotonic(), 2 * stall_fraction
                continue
            try:
                process = opening.result()
            except _CONNECTION_ERRORS as error:
                # A used link may be stale, or the server may have a lower MaxSessions. Its slot is
                # not given back, and the session is tried again.
                if fresh or not isinstance(error, asyncssh.ChannelOpenError):
                    kind = UnreachableError if link.ssh.is_closed() else NodeError
                    raise kind(f"{self.node.name} refused a session: {error}.") from error
            else:
                link.proven = True
                return process, link

    async def _is_answered(
        self, opening: asyncio.Future[SshProcess], link: Link, limit_s: float | None
    ) -> bool:
        """Wait for a session, and give it up once nothing at all has arrived for `limit_s`."""
        is_answered = False
        try:
            while not opening.done():
                began = time.monotonic()
                await asyncio.wait([opening], timeout=limit_s)
                if not opening.done() and self._dialer.heard_at(link.ssh) < began:
                    return False
            is_answered = True
            return True
        finally:
            if not is_answered:
                opening.add_done_callback(partial(_close_unwanted, link))

    async def _open_socket(self, host: str, port_or_path: int | str) -> tunnels.Socket:
        ssh = (await self.link()).ssh
        try:
            if isinstance(port_or_path, int):
                return await ssh.open_connection(host, port_or_path)
            return await ssh.open_unix_connection(await self._absolute(port_or_path))
        except _CONNECTION_ERRORS as error:
            raise NodeError(f"{self.node.name} cannot reach {port_or_path}: {error}.") from error

    async def _absolute(self, path: str) -> str:
        if path.startswith("/"):
            return path
        return (await self.run(f"printf %s {shell.quote_path(path)}")).stdout.decode()


def _close_unwanted(link: Link, opening: asyncio.Future[SshProcess]) -> None:
    """Close a session that was granted after its caller had given up, since sshd counts it."""
    if not opening.cancelled() and not opening.exception():
        opening.result().close()
        link.free_sessions += 1


class _SshChannel:
    def __init__(self, process: SshProcess, link: Link) -> None:
        self._process = process
        self._link = link

    async def read(self, stream: Stream) -> bytes:
        reader: asyncssh.SSHReader[bytes] = getattr(self._process, stream)
        try:
            return await reader.read(_CHUNK_BYTES)
        except _CONNECTION_ERRORS:
            return b""

    async def write(self, data: bytes) -> bool:
        try:
            self._process.stdin.write(data)
            await self._process.stdin.drain()
        except _CONNECTION_ERRORS:
            return False
        return True

    def close_stdin(self) -> None:
        self._process.stdin.write_eof()

    async def close(self) -> None:
        self._process.close()
        self._link.free_sessions += 1


class _SshTerminal:
    def __init__(self, process: SshProcess, link: Link, node: str) -> None:
        self._process = process
        self._link: Link | None = link
        self._node = node

    async def read(self) -> bytes:
        try:
            return await self._process.stdout.read(_CHUNK_BYTES)
        except _CONNECTION_ERRORS:
            return b""

    def write(self, data: bytes) -> None:
        with suppress(*_CONNECTION_ERRORS):
            self._process.stdin.write(data)

    def resize(self, size: os.terminal_size) -> None:
        self._process.change_terminal_size(*size)

    async def wait(self) -> int:
        await self._process.wait_closed()
        if (code := self._process.returncode) is None:
            raise UnreachableError(f"The connection to {self._node} was lost.")
        return 128 - code if code < 0 else code

    def close(self) -> None:
        self._process.close()
        if self._link:
            self._link.free_sessions += 1
            self._link = None
