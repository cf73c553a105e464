"""Writing the POSIX shell that runs on nodes."""

import functools
import re
import shlex
from importlib import resources

_NOT_PLAIN = re.compile(rb"[^\n -\[\]-~]")


def bootstrap(size: int) -> str:
    """The line that runs the `size` bytes of script that follow on stdin.

    The script itself is no argument, since the login shell may be csh or fish, and `ps` shows
    arguments to everyone. Nothing more may be sent until it has begun: `head` can read ahead.
    """
    return f'eval "$(head -c {size})"'


@functools.lru_cache(maxsize=16)
def print_bytes(data: bytes) -> str:
    """A command that prints exactly `data`."""
    text = _NOT_PLAIN.sub(lambda found: b"\\0%03o" % found[0][0], data).decode()
    return f"printf %b {shlex.quote(text)}"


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
