"""The file locks that let one process on this machine change a cluster at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from hive.core import state_dir


@contextmanager
def cluster_lock(name: str, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock of the cluster `name` for the duration of the block.

    The lock file exists only while the lock is held, so that a cluster leaves nothing behind.

    Raises:
        BlockingIOError: `wait` is false, and someone else holds the lock.
    """
    import filelock

    path = state_dir() / "locks" / f"cluster-{name}"
    lock = filelock.FileLock(path, blocking=wait)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise BlockingIOError(str(error)) from error
    try:
        yield
    finally:
        # The file goes before the release. filelock notices a deleted file and opens a new one.
        path.unlink(missing_ok=True)
        lock.release()
