"""Asking the user for a passphrase."""

import asyncio
import os
import termios
from contextlib import suppress

from hive.core.terminal import asking, in_foreground

_LOCAL_FLAGS = 3


async def ask_secret(prompt: str) -> str | None:
    """Ask as ssh does, on the terminal or through SSH_ASKPASS. None if nobody can be asked."""
    askpass = os.environ.get("SSH_ASKPASS")
    require = os.environ.get("SSH_ASKPASS_REQUIRE")
    with suppress(OSError):
        if not (askpass and require in ("force", "prefer")):
            descriptor = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                if in_foreground(descriptor):
                    return await _ask_on(descriptor, prompt)
            finally:
                os.close(descriptor)
    return await _ask_through(askpass, prompt) if askpass and require != "never" else None


async def _ask_on(descriptor: int, prompt: str) -> str:
    """Not getpass, which Ctrl-C cannot end in any thread but the main one."""
    before, quiet = termios.tcgetattr(descriptor), termios.tcgetattr(descriptor)
    quiet[_LOCAL_FLAGS] &= ~termios.ECHO
    asking.set()
    try:
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, quiet)
        os.write(descriptor, os.fsencode(prompt))
        while True:
            with suppress(BlockingIOError):
                return os.fsdecode(os.read(descriptor, 4096)).rstrip("\r\n")
            await asyncio.sleep(0.05)  # macOS cannot wait on /dev/tty.
    finally:
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)
        os.write(descriptor, b"\n")
        asking.clear()


async def _ask_through(askpass: str, prompt: str) -> str | None:
    try:
        process = await asyncio.create_subprocess_exec(
            askpass, prompt, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
        )
    except OSError:
        return None
    answer, _ = await process.communicate()
    return None if process.returncode else os.fsdecode(answer).rstrip("\r\n")
