"""Joins this process's terminal to a pseudo-terminal on a node."""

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


class FarTerminal(Protocol):
    async def read(self) -> bytes:
        """The next output, or none at the end."""

    def write(self, data: bytes) -> None: ...

    def resize(self, size: os.terminal_size) -> None: ...

    async def wait(self) -> int: ...

    def close(self) -> None: ...


def own_size() -> os.terminal_size:
    """The size of this process's terminal. It is an error to have none."""
    if not (os.isatty(_STDIN) and terminal.in_foreground(_STDIN)):
        raise InputError("An interactive session needs a terminal, and stdin is not one.")
    return os.get_terminal_size(_STDIN)


async def join(far: FarTerminal) -> int:
    """Pass keys and output until the far side ends, and give its status."""
    loop = asyncio.get_running_loop()

    def pass_keys() -> None:
        keys = b""
        with suppress(OSError):
            keys = os.read(_STDIN, 65536)
        if keys:
            far.write(keys)
        else:
            loop.remove_reader(_STDIN)
            far.close()

    resizing = asyncio.create_task(_follow_size(far))
    try:
        with _raw():
            loop.add_reader(_STDIN, pass_keys)
            while output := await far.read():
                await asyncio.to_thread(_show, output)
        return await far.wait()
    finally:
        loop.remove_reader(_STDIN)
        resizing.cancel()
        far.close()


def _show(output: bytes) -> None:
    with suppress(OSError):
        sys.stdout.buffer.write(output)
        sys.stdout.buffer.flush()


async def _follow_size(far: FarTerminal) -> None:
    with suppress(OSError):
        size = os.get_terminal_size(_STDIN)
        while True:
            await asyncio.sleep(_RESIZE_POLL_S)
            if size != (size := os.get_terminal_size(_STDIN)):
                far.resize(size)


@contextmanager
def _raw() -> Iterator[None]:
    before = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSADRAIN)
    terminal.is_raw.set()
    try:
        yield
    finally:
        terminal.is_raw.clear()
        with suppress(termios.error):
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)
