"""Connects this process's terminal to a pseudo-terminal on a node."""

import asyncio
import os
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from hive.core import terminal
from hive.core.errors import InputError

_STDIN = 0
_RESIZE_POLL_S = 0.2  # SIGWINCH goes to the main thread, which is not the loop's.


class RemoteTerminal(Protocol):
    """A pseudo-terminal on a node, with a program running in it."""

    async def read(self) -> bytes:
        """Return the next output, or no bytes at the end."""

    def write(self, data: bytes) -> None:
        """Send keystrokes to the program."""

    def resize(self, size: os.terminal_size) -> None:
        """Tell the program the terminal's new size."""

    async def wait(self) -> int:
        """Wait for the program, and return its exit status."""

    def close(self) -> None:
        """Hang up the terminal."""


def local_size() -> os.terminal_size:
    """Return the size of this process's terminal, or raise `InputError` if it has none."""
    if not (os.isatty(_STDIN) and terminal.in_foreground(_STDIN)):
        raise InputError("An interactive session needs a terminal, and stdin is not one.")
    return os.get_terminal_size(_STDIN)


async def join(remote: RemoteTerminal) -> int:
    """Relay keystrokes and output until the remote program ends, and return its status."""
    loop = asyncio.get_running_loop()

    def pass_keys() -> None:
        keys = b""
        with suppress(OSError):
            keys = os.read(_STDIN, 65536)
        if keys:
            remote.write(keys)
        else:
            loop.remove_reader(_STDIN)
            remote.close()

    resizing = asyncio.create_task(_follow_size(remote))
    try:
        with _raw():
            loop.add_reader(_STDIN, pass_keys)
            while output := await remote.read():
                await asyncio.to_thread(_show, output)
        return await remote.wait()
    finally:
        loop.remove_reader(_STDIN)
        resizing.cancel()
        remote.close()


def _show(output: bytes) -> None:
    with suppress(OSError):
        sys.stdout.buffer.write(output)
        sys.stdout.buffer.flush()


async def _follow_size(remote: RemoteTerminal) -> None:
    with suppress(OSError):
        size = os.get_terminal_size(_STDIN)
        while True:
            await asyncio.sleep(_RESIZE_POLL_S)
            if size != (size := os.get_terminal_size(_STDIN)):
                remote.resize(size)


@contextmanager
def _raw() -> Iterator[None]:
    saved = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSADRAIN)
    terminal.is_raw.set()
    try:
        yield
    finally:
        terminal.is_raw.clear()
        with suppress(termios.error):
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, saved)
