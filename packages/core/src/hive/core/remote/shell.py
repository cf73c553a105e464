"""Writing the POSIX shell that runs on nodes."""

import functools
import os
import re
import shlex
from importlib import resources

# The login shell may be csh or fish, and `ps` shows a command line to everyone. So the line that
# SSH carries is always this one, and the real script follows on stdin. `read` takes no more than
# one line from a pipe, which leaves the rest of stdin to the script.
BOOTSTRAP = 'IFS= read -r hive_line && eval "$(printf %b "$hive_line")"'

_NOT_PLAIN = re.compile(rb"[^ -\[\]-~]")


def as_line(script: str) -> bytes:
    """A script as the one line of ASCII that `BOOTSTRAP` reads."""
    return escaped(os.fsencode(script)) + b"\n"


def escaped(data: bytes) -> bytes:
    """The ASCII that `printf %b` turns back into `data`."""
    short = {b"\n": b"\\n", b"\\": b"\\\\"}
    return _NOT_PLAIN.sub(lambda found: short.get(found[0]) or b"\\0%03o" % found[0][0], data)


def assign(**values: object) -> str:
    """Lines that set `hive_NAME` for each keyword. None and False are empty."""
    return "".join(
        f"hive_{name}={shlex.quote('' if value is None or value is False else str(value))}\n"
        for name, value in values.items()
    )


def quote_path(path: str) -> str:
    """One absolute shell word. `~` and a relative path start at the node's home folder."""
    if path.startswith("/"):
        return shlex.quote(path)
    return '"$HOME"/' + shlex.quote("" if path == "~" else path.removeprefix("~/"))


@functools.cache
def script(package: str, name: str) -> str:
    """A script that ships in `package`, without the comments and indents that cost time to send."""
    lines = (line.strip() for line in (resources.files(package) / name).read_text().splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))
