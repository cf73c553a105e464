"""Runs commands on this machine, without SSH."""

import asyncio
import os
import sys
import termios
from asyncio.subprocess import PIPE, SubprocessStreamProtocol
from contextlib import suppress
from pathlib import Path

from hive.core.errors import NodeError
from hive.core.remote import tunnels
from hive.core.remote.connection import Connection
from hive.core.remote.interactive import RemoteTerminal
from hive.core.remote.process import Channel, Stream

_CHUNK_BYTES = 256 * 1024
_EXIT_TIMEOUT_S = 5
# A session must claim its terminal after the fork. A threaded process cannot safely do that itself,
# so a small Python program does.
_TAKE_TERMINAL = """import os, signal, sys
os.login_tty(0)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])"""


class LocalConnection(Connection):
    """A connection to the current account on this machine, which uses subprocesses."""

    async def _open_channel(self, line: str) -> Channel:
        loop = asyncio.get_running_loop()
        try:
            # The shell gets its own session, as under sshd, so that Ctrl-C reaches it only through
            # hive.
            transport, protocol = await loop.subprocess_exec(
                lambda: SubprocessStreamProtocol(_CHUNK_BYTES, loop),
                *("/bin/sh", "-c", line),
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

    async def _open_terminal(self, line: str | None, size: os.terminal_size) -> RemoteTerminal:
        master, slave = os.openpty()
        termios.tcsetwinsize(master, (size.lines, size.columns))
        words = [os.environ.get("SHELL") or "/bin/sh", *(["-c", line] if line else ["-l"])]
        try:
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-ISc", _TAKE_TERMINAL, *words, stdin=slave, cwd=Path.home()
            )
        finally:
            os.close(slave)
        return _LocalTerminal(master, process)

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


class _LocalTerminal:
    def __init__(self, master: int, process: asyncio.subprocess.Process) -> None:
        os.set_blocking(master, False)
        self._master = open(master, "r+b", buffering=0)  # noqa: SIM115 - see `close`
        self._process = process
        self._unsent = b""
        self._loop = asyncio.get_running_loop()

    async def read(self) -> bytes:
        with suppress(OSError, ValueError):  # Linux ends a terminal with EIO.
            while (output := self._master.read(_CHUNK_BYTES)) is None:
                if self._process.returncode is not None:
                    return b""  # A background job still holds the terminal.
                await self._readable()
            return output
        return b""

    async def _readable(self) -> None:
        ready, descriptor = asyncio.Event(), self._master.fileno()
        self._loop.add_reader(descriptor, ready.set)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(ready.wait(), 0.2)
        finally:
            self._loop.remove_reader(descriptor)

    def write(self, data: bytes = b"") -> None:
        with suppress(OSError, ValueError):
            self._unsent += data
            self._unsent = self._unsent[self._master.write(self._unsent) or 0 :]
            if self._unsent:
                self._loop.call_later(0.01, self.write)

    def resize(self, size: os.terminal_size) -> None:
        termios.tcsetwinsize(self._master, (size.lines, size.columns))

    async def wait(self) -> int:
        code = await self._process.wait()
        return 128 - code if code < 0 else code

    def close(self) -> None:
        self._master.close()
