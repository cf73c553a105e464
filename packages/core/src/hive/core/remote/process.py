"""Starts a command on a node, and streams its input and output."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from hive.core.errors import NodeError, UnreachableError
from hive.core.remote import shell

Stream = Literal["stdout", "stderr"]
STREAMS: tuple[Stream, ...] = ("stdout", "stderr")

_MAX_LOGIN_OUTPUT_BYTES = 300
# The shell may have ended during an outage or a reboot, and its pid may be another process's now.
_END_COMMAND = """
hive_root=${hive_shell%% *}
[ "$(hive_identity "$hive_root")" = "$hive_shell" ] || hive_root=
hive_end_tree "$hive_target" "$hive_root" '' 10
"""


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    """The outcome of `Connection.run`.

    Attributes:
        exit_code: The command's exit status, or 128 plus the signal that ended it.
        stdout: Everything that it wrote to standard output.
        stderr: Everything that it wrote to standard error.
    """

    exit_code: int
    stdout: bytes
    stderr: bytes


class Channel(Protocol):
    """The three pipes of a shell that is running `shell.bootstrap`."""

    async def read(self, stream: Stream) -> bytes:
        """Return the next bytes of a stream, or no bytes once it has ended for any reason."""

    async def write(self, data: bytes) -> bool:
        """Write to stdin, and return whether the other end is still open."""

    def close_stdin(self) -> None:
        """Signal the end of the input."""

    async def close(self) -> None:
        """Release the pipes."""


class Process:
    """A running command. Iterating yields `(stream, bytes)` pairs, and then sets `exit_code`.

    Unread output blocks the command, so memory use stays flat however much it prints.
    """

    def __init__(self, channel: Channel, node: str, mark: str) -> None:
        self.exit_code: int | None = None
        self._channel = channel
        self._node = node
        self._mark = mark
        self._begun = asyncio.Event()
        self._shell: str | None = None
        """What `hive_identity` gave for the command's shell: its pid, its start and the boot."""
        self._on_notice: Callable[[int], object] = lambda _: None
        """Called with N when the script signals its client with `hive_put_mark -N`."""
        self._is_abandoned = False
        self._outlives_client = False
        """Whether its processes are left running when the client stops reading it."""
        self._login_output = b""
        self._output: asyncio.Queue[tuple[Stream, bytes] | None] = asyncio.Queue(1)
        self._open_streams = len(STREAMS)
        self._pumps = [asyncio.create_task(self._pump(stream)) for stream in STREAMS]

    async def write(self, data: bytes) -> bool:
        """Send input, and return False once the command no longer accepts any."""
        await self._begun.wait()
        return await self._channel.write(data)

    def close_stdin(self) -> None:
        """Signal the end of the command's input."""
        self._channel.close_stdin()

    def __aiter__(self) -> AsyncIterator[tuple[Stream, bytes]]:
        return self

    async def __anext__(self) -> tuple[Stream, bytes]:
        while self._open_streams and not self._is_abandoned:
            if item := await self._output.get():
                return item
            self._open_streams -= 1
        if self.exit_code is not None:
            raise StopAsyncIteration
        if self._shell is None and (
            message := " ".join(self._login_output.decode(errors="replace").split())
        ):
            raise NodeError(f"{self._node} did not start the command. It said: {message}")
        raise UnreachableError(f"The connection to {self._node} was lost.")

    def _ending_script(self) -> str | None:
        """Return a script that kills this command, or None if it needs no killing."""
        if self.exit_code is not None or not self._open_streams or self._outlives_client:
            return None
        return shell.assign(target=self._mark, shell=self._shell or "") + _END_COMMAND

    def _stop_reading(self) -> None:
        """End the iteration after the output that has been read, as a lost connection would."""
        for pump in self._pumps:
            pump.cancel()
        self._is_abandoned = True
        if self._output.empty():
            self._output.put_nowait(None)

    async def _close(self) -> None:
        for pump in self._pumps:
            pump.cancel()
        await self._channel.close()

    async def _pump(self, stream: Stream) -> None:
        marked = _MarkedStream(self._channel, stream, f"\x1e{self._mark} ".encode())
        async for login_output in marked.until_mark():
            self._login_output = (self._login_output + login_output)[-_MAX_LOGIN_OUTPUT_BYTES:]
        self._begun.set()
        if marked.number is not None:
            self._shell = marked.text
            while True:
                async for chunk in marked.until_mark():
                    await self._output.put((stream, chunk))
                if marked.number is None or marked.number >= 0:
                    break
                self._on_notice(-marked.number)
            if marked.number is not None:
                self.exit_code = marked.number
        await self._output.put(None)


async def start(
    open_channel: Callable[[str], Awaitable[Channel]], node: str, script: str, *, takes_input: bool
) -> Process:
    """Open a channel, send it the script wrapped in command.sh, and return the process."""
    mark = f"HIVE_COMMAND_{secrets.token_hex(8)}"
    # In braces, a script that is cut off on its way is a syntax error, and none of it runs.
    payload = os.fsencode(
        f"{{ {shell.assign(mark=mark, lifeline=not takes_input)}"
        f"{shell.script(__package__, 'processes.sh')}{shell.assign(script=script)}"
        f"{shell.script(__package__, 'command.sh')}}}"
    )
    channel = await open_channel(shell.bootstrap(len(payload)))
    process = Process(channel, node, mark)
    try:
        await channel.write(payload)
    except BaseException:
        await process._close()
        raise
    return process


class _MarkedStream:
    """A stream that is divided by lines of a mark, a number and perhaps further words."""

    def __init__(self, channel: Channel, stream: Stream, mark: bytes) -> None:
        self.number: int | None = None
        self.text = ""
        """All that followed the last mark on its line."""
        self._channel = channel
        self._stream = stream
        self._mark = mark
        self._buffer = b""

    async def until_mark(self) -> AsyncIterator[bytes]:
        """Yield the bytes before the next mark, and set `number` to the mark's or to None."""
        self.number = None
        while True:
            start = self._possible_start()
            ready, self._buffer = self._buffer[:start], self._buffer[start:]
            if ready:
                yield ready
            line, newline, rest = self._buffer.partition(b"\n")
            if newline:
                self.text, self._buffer = os.fsdecode(line.removeprefix(self._mark)), rest
                digits = self.text.partition(" ")[0]
                self.number = int(digits) if digits.removeprefix("-").isdecimal() else None
                return
            if not (more := await self._channel.read(self._stream)):
                return
            self._buffer += more

    def _possible_start(self) -> int:
        if (full_match := self._buffer.find(self._mark)) >= 0:
            return full_match
        last = self._buffer.rfind(self._mark[:1], -len(self._mark))
        return (
            last if last >= 0 and self._mark.startswith(self._buffer[last:]) else len(self._buffer)
        )
