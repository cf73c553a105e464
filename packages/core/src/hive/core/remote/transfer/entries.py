"""File metadata, progress counting and the result of a copy."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

from hive.core.errors import HiveError

T = TypeVar("T")

OnProgress = Callable[[int, int], object]
"""Takes the bytes copied so far, and the bytes to copy in all. It may be called in any thread."""

SECOND_NS = 10**9
SETTLED_AFTER_S = 60
"""How long a file must be unchanged before its times are trusted. The margin allows for coarse
timestamps, and for a file server whose clock differs.
"""
_SMALL_BYTES = 16 * 1024


@dataclass(frozen=True, kw_only=True)
class CopyResult:
    """The counts of what a copy did. Two results can be added with `+`.

    Attributes:
        files: How many files and links were written.
        bytes: How many bytes those files have.
        skipped: How many files and links were already there, unchanged.
        kept: The local paths that a download did not replace, because they are the user's own.
    """

    files: int = 0
    bytes: int = 0
    skipped: int = 0
    kept: tuple[str, ...] = ()

    def __add__(self, other: "CopyResult") -> "CopyResult":
        return CopyResult(
            files=self.files + other.files,
            bytes=self.bytes + other.bytes,
            skipped=self.skipped + other.skipped,
            kept=tuple(dict.fromkeys(self.kept + other.kept)),
        )


class PartialCopyError(HiveError):
    """A download left out some files, and fetched the others.

    Args:
        message: Which files were left out, and why.
        copied: The counts of what was fetched. It is also available as an attribute.
        remedy: What the user can do about it.
    """

    def __init__(self, message: str, copied: CopyResult, *, remedy: str | None = None) -> None:
        super().__init__(message, remedy=remedy)
        self.copied = copied


class FileEntry(NamedTuple):
    """The metadata of a file, folder or link, on this machine or on a node."""

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int = 0
    inode: int = 0

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        """Convert the result of a local `stat`."""
        return cls(
            status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        )

    @classmethod
    def parse(cls, mode: int, size: bytes, identity: bytes) -> Self:
        """Parse the fields that a node printed. `identity` is `MTIME,CTIME,INODE`."""
        mtime, ctime, inode = identity.split(b",")
        return cls(mode, int(size), parse_time(mtime), parse_time(ctime), int(inode))

    @property
    def is_folder(self) -> bool:
        """Whether this is a directory."""
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        """Whether this is a regular file."""
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        """Whether this is a symbolic link."""
        return stat.S_ISLNK(self.mode)

    @property
    def is_special(self) -> bool:
        """Whether this is a device, pipe or socket, which is neither copied nor replaced."""
        return not (self.is_file or self.is_folder or self.is_link)

    def looks_like(self, copy: "FileEntry | None") -> bool:
        """Return whether `copy` has the same kind, size, mode and modification time.

        Some file systems, such as Lustre, keep only whole seconds.
        """
        if copy is None or stat.S_IFMT(copy.mode) != stat.S_IFMT(self.mode):
            return False
        same_time = copy.mtime_ns in (self.mtime_ns, self.mtime_ns - self.mtime_ns % SECOND_NS)
        same_mode = self.is_link or not (self.mode ^ copy.mode) & 0o777
        return self.is_folder or (self.size == copy.size and same_time and same_mode)

    def time_identifies(self, copy: "FileEntry") -> bool:
        """Return whether equal times prove that a `copy` with the same metadata is equal.

        A time in whole seconds does not. Nor does any time of a small file: the kernel's clock
        ticks only every few milliseconds, and a script can write many such files in one tick.
        """
        is_small = self.is_file and self.size <= _SMALL_BYTES
        is_exact = self.mtime_ns == copy.mtime_ns and bool(self.mtime_ns % SECOND_NS)
        return self.is_folder or (self.is_file and not self.size) or (is_exact and not is_small)

    def is_settled(self, now_ns: int) -> bool:
        """Return whether it last changed so long ago that another change would alter its times."""
        return 0 < self.ctime_ns <= now_ns - SETTLED_AFTER_S * SECOND_NS


class ProgressMeter:
    """Counts the bytes that have been copied, and reports them to `on_progress`."""

    def __init__(self, entries: Iterable[FileEntry], on_progress: OnProgress | None) -> None:
        self.done = 0
        self._total = sum(entry.size for entry in entries if entry.is_file)
        self._on_progress = on_progress
        self.add(0)

    def add(self, count: int) -> None:
        """Count more bytes, and report the new total."""
        self.done += count
        if self._on_progress:
            self._on_progress(self.done, max(self.done, self._total))


def in_batches(items: Iterable[T], size_of: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Group the items, and end each group once its sizes reach `limit`."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= limit:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def parse_time(text: bytes) -> int:
    """Convert the decimal seconds that `stat` and `find` print to nanoseconds."""
    seconds, _, fraction = text.partition(b".")
    return int(seconds + fraction[:9].ljust(9, b"0"))


def name_list(names: Iterable[str]) -> bytes:
    """Encode names for `xargs -0` and `tar --null`, so that none can be taken for an option."""
    return os.fsencode("".join(f"./{name}\0" for name in names))
