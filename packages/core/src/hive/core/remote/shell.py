"""Builds and quotes the POSIX shell code that runs on nodes."""

import functools
import re
import shlex
from importlib import resources

_NOT_PLAIN = re.compile(rb"[^\n -\[\]-~]")


def bootstrap(size: int) -> str:
    """Return the command line that runs the `size` bytes of script that follow on stdin.

    The script is not passed as an argument, because the login shell may be csh or fish, and `ps`
    shows arguments to everyone. Nothing else may be sent until the script has begun, because `head`
    can read ahead.
    """
    return f'eval "$(head -c {size})"'


@functools.lru_cache(maxsize=16)
def print_bytes(data: bytes) -> str:
    """Return a shell command that prints exactly `data`."""
    text = _NOT_PLAIN.sub(lambda match: b"\\0%03o" % match[0][0], data).decode()
    return f"printf %b {shlex.quote(text)}"


def assign(**values: object) -> str:
    """Return lines that set `hive_NAME` for each keyword. None and False become empty."""
    return "".join(
        f"hive_{name}={shlex.quote('' if value is None or value is False else str(value))}\n"
        for name, value in values.items()
    )


def quote_path(path: str) -> str:
    """Quote a path on a node for use in a shell script.

    Args:
        path: The path. `~` and a relative path start at the node's home folder.

    Returns:
        One shell word that expands to an absolute path.
    """
    if path.startswith("/"):
        return shlex.quote(path)
    return '"$HOME"/' + shlex.quote("" if path == "~" else path.removeprefix("~/"))


@functools.cache
def script(package: str, name: str) -> str:
    """Read a script from `package`, without the comments and indents that take time to send."""
    lines = (line.strip() for line in (resources.files(package) / name).read_text().splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))
