"""What is known of a file without reading it, and the count of what a copy did."""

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
"""This margin allows for coarse times, and for a file server's clock that differs."""
_SMALL_BYTES = 16 * 1024


@dataclass(frozen=True, kw_only=True)
class CopyResult:
    files: int = 0
    """How many files and links were written."""
    bytes: int = 0
    skipped: int = 0
    """How many were there already, unchanged."""
    kept: tuple[str, ...] = ()
    """The paths on this machine that a download did not replace, because they are the user's."""

    def __add__(self, other: "CopyResult") -> "CopyResult":
        return CopyResult(
            files=self.files + other.files,
            bytes=self.bytes + other.bytes,
            skipped=self.skipped + other.skipped,
            kept=tuple(dict.fromkeys(self.kept + other.kept)),
        )


class PartialCopyError(HiveError):
    """A download left out some files and fetched the others, which `copied` counts."""

    def __init__(self, message: str, copied: CopyResult, *, remedy: str | None = None) -> None:
        super().__init__(message, remedy=remedy)
        self.copied = copied


class Entry(NamedTuple):
    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int = 0
    inode: int = 0

    @classmethod
    def of(cls, found: os.stat_result) -> Self:
        return cls(found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)

    @classmethod
    def parse(cls, mode: int, size: bytes, identity: bytes) -> Self:
        """Read what a node printed. `identity` is `MTIME,CTIME,INODE`."""
        mtime, ctime, inode = identity.split(b",")
        return cls(mode, int(size), parse_time(mtime), parse_time(ctime), int(inode))

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_special(self) -> bool:
        """A device, a pipe or a socket, which is neither copied nor replaced."""
        return not (self.is_file or self.is_folder or self.is_link)

    def looks_like(self, copy: "Entry | None") -> bool:
        """Return whether `copy` has the same kind, size, mode and modification time.

        Some file systems, such as Lustre, keep only whole seconds.
        """
        if copy is None or stat.S_IFMT(copy.mode) != stat.S_IFMT(self.mode):
            return False
        same_time = copy.mtime_ns in (self.mtime_ns, self.mtime_ns - self.mtime_ns % SECOND_NS)
        same_mode = self.is_link or not (self.mode ^ copy.mode) & 0o777
        return self.is_folder or (self.size == copy.size and same_time and same_mode)

    def time_identifies(self, copy: "Entry") -> bool:
        """Return whether the time is evidence enough that a `copy` which looks alike is equal.

        A whole second is not. Nor is any time for a small file: the kernel's clock ticks every few
        milliseconds, and a script writes many such files in one tick.
        """
        is_small = self.is_file and self.size <= _SMALL_BYTES
        is_exact = self.mtime_ns == copy.mtime_ns and bool(self.mtime_ns % SECOND_NS)
        return self.is_folder or (self.is_file and not self.size) or (is_exact and not is_small)

    def is_settled(self, now_ns: int) -> bool:
        """Return whether it last changed so long ago that another change would alter its times."""
        return 0 < self.ctime_ns <= now_ns - SETTLED_AFTER_S * SECOND_NS


class Meter:
    """Counts the bytes of files as they pass."""

    def __init__(self, entries: Iterable[Entry], on_progress: OnProgress | None) -> None:
        self.done = 0
        self._total = sum(entry.size for entry in entries if entry.is_file)
        self._on_progress = on_progress
        self.add(0)

    def add(self, count: int) -> None:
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
    """Nanoseconds, from the decimal seconds that `stat` and `find` print."""
    seconds, _, fraction = text.partition(b".")
    return int(seconds + fraction[:9].ljust(9, b"0"))


def name_list(names: Iterable[str]) -> bytes:
    """As `xargs -0` and `tar --null` read it. No name can pass for an option."""
    return os.fsencode("".join(f"./{name}\0" for name in names))
