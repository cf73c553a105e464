"""A program's standard streams: three pipes, or a terminal."""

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


class End:
    """Our end of a pipe or a terminal. It holds no buffer, so a slow reader slows the writer."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.file = os.fdopen(descriptor, "rb", buffering=0)
        self._loop = asyncio.get_running_loop()
        self._ready = asyncio.Event()
        self._more_may_come = True

    async def read(self) -> bytes:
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
        """Write it all, or as much as the program takes before it closes its end."""
        left = memoryview(data)
        while left and not self.file.closed:
            try:
                left = left[os.write(self.file.fileno(), left) :]
            except BlockingIOError:
                await self._wait(self._loop.add_writer)
            except OSError:
                return

    def stop_waiting(self) -> None:
        """Let `read` end once it has given what is already there."""
        self._more_may_come = False
        self._ready.set()

    def close(self) -> None:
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
    """Pipes. `theirs` are the program's descriptors 0, 1 and 2."""

    def __init__(self) -> None:
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        self.theirs = [stdin[0], stdout[1], stderr[1]]
        self.stdin = End(stdin[1])
        self.outputs = [End(stdout[0]), End(stderr[0])]

    async def spawn(
        self, command: Sequence[str], variables: Mapping[str, str]
    ) -> asyncio.subprocess.Process:
        try:
            return await asyncio.create_subprocess_exec(
                *command,
                stdin=self.theirs[0],
                stdout=self.theirs[1],
                stderr=self.theirs[2],
                cwd=variables["HOME"],
                env=variables,
                start_new_session=True,
                preexec_fn=_take_terminal if os.isatty(self.theirs[0]) else None,
            )
        finally:
            for descriptor in set(self.theirs):
                os.close(descriptor)

    def program_ended(self) -> None:
        """As in OpenSSH, what it left in the background can still write, and is waited for."""
        self.stdin.close()

    def close(self) -> None:
        for end in (self.stdin, *self.outputs):
            end.close()


class Terminal(Stdio):
    def __init__(self, modes: Mapping[int, int]) -> None:
        ours, theirs = os.openpty()
        _set_modes(theirs, modes)
        self.theirs = [theirs] * 3
        self.stdin = End(os.dup(ours))
        self.outputs = [End(ours)]

    def resize(self, width: int, height: int) -> None:
        if not (file := self.outputs[0].file).closed:
            termios.tcsetwinsize(file, (min(height, 0xFFFF), min(width, 0xFFFF)))

    def program_ended(self) -> None:
        """As in OpenSSH, what it left in the background is not waited for."""
        self.outputs[0].stop_waiting()


def _take_terminal() -> None:
    """Make it the new session's own, so that Ctrl-C and a hang-up reach the program."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _set_modes(terminal: int, modes: Mapping[int, int]) -> None:
    def asked(names: str) -> list[tuple[int, int]]:
        codes = {name: getattr(asyncssh, f"PTY_{name}") for name in names.split()}
        return [
            (getattr(termios, name), modes[code]) for name, code in codes.items() if code in modes
        ]

    fields = termios.tcgetattr(terminal)
    for field, names in _FLAGS.items():
        for flag, on in asked(names):
            fields[field] = fields[field] | flag if on else fields[field] & ~flag
    for key, character in asked(_KEYS):
        if character < _KEY_DISABLED:
            fields[-1][key] = character
    termios.tcsetattr(terminal, termios.TCSANOW, fields)
