"""The standard streams of a session's program: three pipes, or a terminal."""

import asyncio
import fcntl
import os
import termios
from collections.abc import Callable, Mapping, Sequence

import asyncssh

CHUNK = 2**16

# Which of termios's fields holds each flag that a client may set.
_FLAGS = {
    0: "ICRNL IGNCR INLCR ISTRIP IXANY IXOFF IXON",
    1: "OCRNL ONLCR OPOST",
    3: "ECHO ECHOCTL ECHOE ECHOK ECHONL ICANON IEXTEN ISIG TOSTOP",
}
_KEYS = "VEOF VERASE VINTR VKILL VQUIT VSTART VSTOP VSUSP"
_KEY_DISABLED = 255


class PipeEnd:
    """The server's end of a pipe or terminal. It is unbuffered, so it applies backpressure."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.file = os.fdopen(descriptor, "rb", buffering=0)
        self._loop = asyncio.get_running_loop()
        self._ready = asyncio.Event()
        self._more_may_come = True

    async def read(self) -> bytes:
        """Return the next chunk, or empty bytes at the end of the stream."""
        try:
            while (data := self.file.read(CHUNK)) is None and self._more_may_come:
                await self._wait(self._loop.add_reader)
        except OSError:
            # This is how Linux tells that a terminal's other end was closed.
            return b""
        # Reading may never block, and the other sessions need their turn.
        await asyncio.sleep(0)
        return data or b""

    async def write(self, data: bytes) -> None:
        """Write all the data, or as much as the program reads before it closes its end."""
        remaining = memoryview(data)
        while remaining and not self.file.closed:
            try:
                remaining = remaining[os.write(self.file.fileno(), remaining) :]
            except BlockingIOError:
                await self._wait(self._loop.add_writer)
            except OSError:
                return

    def stop_waiting(self) -> None:
        """Make `read` end once it has returned the data that is already there."""
        self._more_may_come = False
        self._ready.set()

    def close(self) -> None:
        """Close the descriptor, and wake any task that is waiting on it."""
        self._unwatch()
        self.file.close()
        self._ready.set()

    async def _wait(self, watch: Callable[[int, Callable[[], None]], None]) -> None:
        self._ready.clear()
        watch(self.file.fileno(), self._ready.set)
        try:
            await self._ready.wait()
        finally:
            self._unwatch()

    def _unwatch(self) -> None:
        if not self.file.closed:
            self._loop.remove_reader(self.file.fileno())
            self._loop.remove_writer(self.file.fileno())


class Stdio:
    """Three pipes, of which `child_fds` are the program's descriptors 0, 1 and 2."""

    def __init__(self) -> None:
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        self.child_fds = [stdin[0], stdout[1], stderr[1]]
        self.stdin = PipeEnd(stdin[1])
        self.outputs = [PipeEnd(stdout[0]), PipeEnd(stderr[0])]

    async def spawn(
        self, command: Sequence[str], variables: Mapping[str, str]
    ) -> asyncio.subprocess.Process:
        """Start the program on these streams, in a new session."""
        try:
            return await asyncio.create_subprocess_exec(
                *command,
                stdin=self.child_fds[0],
                stdout=self.child_fds[1],
                stderr=self.child_fds[2],
                cwd=variables["HOME"],
                env=variables,
                start_new_session=True,
                preexec_fn=_take_terminal if os.isatty(self.child_fds[0]) else None,
            )
        finally:
            for descriptor in set(self.child_fds):
                os.close(descriptor)

    def program_ended(self) -> None:
        """Close stdin. As in OpenSSH, background processes can still write, and are waited for."""
        self.stdin.close()

    def close(self) -> None:
        """Close the server's end of every stream."""
        for end in (self.stdin, *self.outputs):
            end.close()


class Terminal(Stdio):
    """A pseudo-terminal that serves as all three streams."""

    def __init__(self, modes: Mapping[int, int]) -> None:
        server_fd, child_fd = os.openpty()
        _set_modes(child_fd, modes)
        self.child_fds = [child_fd] * 3
        self.stdin = PipeEnd(os.dup(server_fd))
        self.outputs = [PipeEnd(server_fd)]

    def resize(self, width: int, height: int) -> None:
        """Set the terminal's size in characters."""
        if not (file := self.outputs[0].file).closed:
            termios.tcsetwinsize(file, (min(height, 0xFFFF), min(width, 0xFFFF)))

    def program_ended(self) -> None:
        """Stop reading. As in OpenSSH, background processes on a terminal are not waited for."""
        self.outputs[0].stop_waiting()


def _take_terminal() -> None:
    """Make stdin the controlling terminal, so that Ctrl-C and a hang-up reach the program."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _set_modes(terminal: int, modes: Mapping[int, int]) -> None:
    def requested(names: str) -> list[tuple[int, int]]:
        codes = {name: getattr(asyncssh, f"PTY_{name}") for name in names.split()}
        return [
            (getattr(termios, name), modes[code]) for name, code in codes.items() if code in modes
        ]

    fields = termios.tcgetattr(terminal)
    for field, names in _FLAGS.items():
        for flag, on in requested(names):
            fields[field] = fields[field] | flag if on else fields[field] & ~flag
    for key, character in requested(_KEYS):
        if character < _KEY_DISABLED:
            fields[-1][key] = character
    termios.tcsetattr(terminal, termios.TCSANOW, fields)
