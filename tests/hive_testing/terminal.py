"""A command in a pseudo-terminal, as a person would run it."""

import os
import select
import subprocess
import sys
import termios
import time

_TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    """Runs a command in a pseudo-terminal, collects its screen output, and types into it."""

    def __init__(self, command):
        self.screen = ""
        self._master, slave = os.openpty()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _TAKE_TERMINAL, *command], stdin=slave
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._master)

    def expect(self, text, timeout=30):
        deadline = time.monotonic() + timeout
        while text not in self.screen:
            assert time.monotonic() < deadline, f"no {text!r} in {self.screen!r}"
            assert self._read(), f"it ended without {text!r}: {self.screen!r}"

    def type(self, text):
        os.write(self._master, text.encode())

    def wait(self):
        deadline = time.monotonic() + 30
        while self._process.poll() is None:
            assert time.monotonic() < deadline, f"it still runs, after {self.screen!r}"
            self._read()
        return self._process.returncode

    def resize(self, *, columns, lines):
        termios.tcsetwinsize(self._master, (lines, columns))

    @property
    def has_normal_mode(self):
        normal_flags = termios.ICANON | termios.ECHO
        return termios.tcgetattr(self._master)[3] & normal_flags == normal_flags

    def _read(self):
        """Add any new output to `screen`, and return whether the terminal is still open."""
        try:
            if select.select([self._master], [], [], 0.1)[0]:
                self.screen += os.read(self._master, 65536).decode(errors="replace")
        except OSError:
            time.sleep(0.01)
            return False
        return True
