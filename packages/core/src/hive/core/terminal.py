"""The user's terminal, in the few cases where the library must use it."""

import getpass
import os
import subprocess
import threading

terminal = threading.Lock()
"""Held while a question is on the screen, so that nothing draws over it."""

is_raw = threading.Event()
"""Set during an interactive session, when a newline does not return the cursor by itself."""


def ask_secret(prompt: str) -> str | None:
    """Ask as ssh does, on the terminal or through SSH_ASKPASS. None if nobody can be asked."""
    askpass = os.environ.get("SSH_ASKPASS")
    require = os.environ.get("SSH_ASKPASS_REQUIRE")
    with terminal:
        if askpass and require != "never" and (require in ("force", "prefer") or not _has_tty()):
            try:
                answer = subprocess.check_output([askpass, prompt], stdin=subprocess.DEVNULL)
            except (OSError, subprocess.CalledProcessError):
                return None
            return os.fsdecode(answer).rstrip("\r\n")
        try:
            return getpass.getpass(prompt) if _has_tty() else None
        except EOFError:
            return None


def _has_tty() -> bool:
    try:
        descriptor = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
    except OSError:
        return False
    try:
        return in_foreground(descriptor)
    finally:
        os.close(descriptor)


def in_foreground(descriptor: int) -> bool:
    """Whether reading this terminal is safe. It would suspend a background job."""
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return False
