"""One change to a cluster at a time, on this machine."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from hive.core import state_dir


@contextmanager
def locked(name: str, *, wait: bool = True) -> Iterator[None]:
    """Hold a cluster's lock. Without `wait`, raise BlockingIOError if someone else has it.

    The file is there only while it is held, so that a cluster leaves nothing behind.
    """
    path = state_dir() / "locks" / f"cluster-{name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            # The last holder has removed the file that we were waiting on.
            if not is_at(file, path):
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


def is_at(file: IO[str], path: Path) -> bool:
    """Whether `path` still names this open file."""
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False
