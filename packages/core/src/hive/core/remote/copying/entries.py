"""What is known of a file without reading it, and the count of what a copy did."""

import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

OnProgress = Callable[[int, int], object]
"""Takes the bytes copied so far, and the bytes to copy in all. It may be called in any thread."""

SECOND_NS = 10**9


@dataclass(frozen=True, kw_only=True)
class Copied:
    files: int = 0
    """How many files and links were written."""
    bytes: int = 0
    skipped: int = 0
    """How many were there already, with the same size, time and mode."""

    def __add__(self, other: "Copied") -> "Copied":
        return Copied(
            files=self.files + other.files,
            bytes=self.bytes + other.bytes,
            skipped=self.skipped + other.skipped,
        )


class Entry(NamedTuple):
    mode: int
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, found: os.stat_result) -> Self:
        return cls(found.st_mode, found.st_size, found.st_mtime_ns)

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

    def is_current(self, copy: "Entry | None") -> bool:
        """Whether `copy` may stay. Some file systems, such as Lustre, keep only whole seconds."""
        if copy is None or stat.S_IFMT(copy.mode) != stat.S_IFMT(self.mode):
            return False
        same_time = copy.mtime_ns in (self.mtime_ns, self.mtime_ns - self.mtime_ns % SECOND_NS)
        same_mode = self.is_link or not (self.mode ^ copy.mode) & 0o777
        return self.is_folder or (self.size == copy.size and same_time and same_mode)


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


def parse_time(text: bytes) -> int:
    """Nanoseconds, from the decimal seconds that `stat` and `find` print."""
    seconds, _, fraction = text.partition(b".")
    return int(seconds + fraction[:9].ljust(9, b"0"))


def name_list(names: Iterable[str]) -> bytes:
    """As `xargs -0` and `tar --null` read it. No name can pass for an option."""
    return os.fsencode("".join(f"./{name}\0" for name in names))
