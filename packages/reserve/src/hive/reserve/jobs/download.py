"""Saves the archive of a job's results in a folder, whole or not at all.

The archive is unpacked into a hidden folder beside its destination. Its files are moved into place
only after all of it has arrived, and each by one rename.
"""

import errno
import fcntl
import gzip
import hashlib
import io
import json
import os
import shutil
import socket
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hive.core import HiveError, cache_dir, replacing
from hive.reserve.versioned import read_versioned

_VERSION = 1
_CHUNK_BYTES = 256 * 1024


@dataclass
class Fetched:
    files: list[Path] = field(default_factory=list)
    """The files and links that are now here as they are on the node."""
    left_out: list[str] = field(default_factory=list)
    """Devices, and links that lead out of the folder."""
    kept: list[Path] = field(default_factory=list)
    """What was here already and differs from the job's, and was therefore not replaced."""


class DownloadRecord:
    """The checksums of the files that earlier downloads from one source wrote to one folder.

    Such a file is not the user's own work while it is unchanged, so a newer version may replace it.
    The record is a cache: without it, every file that differs is kept.
    """

    def __init__(self, source: str, folder: Path) -> None:
        key = hashlib.sha256(os.fsencode(f"{source}\0{os.path.realpath(folder)}")).hexdigest()
        self._path = cache_dir() / "downloads" / f"{key[:32]}.json"
        self.checksums: dict[str, str] = {}
        with suppress(HiveError, OSError):
            self.checksums = read_versioned(
                self._path, _VERSION, lambda stored: dict(stored["checksums"]), remedy=""
            )

    def save(self) -> None:
        with suppress(HiveError, OSError), replacing(self._path, durable=False) as draft:
            draft.write_text(json.dumps({"version": _VERSION, "checksums": self.checksums}))


@dataclass(frozen=True, kw_only=True)
class Download:
    """The results of one rank on their way into `folder`. What happens is added to `fetched`."""

    folder: Path
    subfolder: str
    """Where the results go inside `folder`, which may be "."."""
    record: DownloadRecord
    fetched: Fetched
    overwrite: bool
    may_shrink: bool
    """Whether a shorter file may replace an earlier download. It may be half written if not."""

    def save(self, chunks: Iterator[bytes]) -> None:
        """Save a gzipped tar. Raises `OSError`, and what `gzip` and `tarfile` raise."""
        with io.BufferedReader(_Stream(chunks)) as packed:
            if not packed.peek(1):
                return
            with _draft_in(self.folder) as draft:
                self._unpack(packed, draft / self.subfolder)
                try:
                    self._merge(draft, Path())
                finally:
                    self.record.save()

    def _unpack(self, packed: io.BufferedIOBase, draft: Path) -> None:
        def if_harmless(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
            try:
                return tarfile.data_filter(member, path)
            except tarfile.FilterError:
                self.fetched.left_out.append(member.name)
                return None

        with gzip.GzipFile(fileobj=packed) as stream:
            with tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK_BYTES) as archive:
                archive.extractall(draft, filter=if_harmless)
            # Only the end has gzip's checksum, and tells whether the node could read everything.
            while stream.read(_CHUNK_BYTES):
                pass

    def _merge(self, draft: Path, relative: Path) -> None:
        for new in sorted((draft / relative).iterdir()):
            name = relative / new.name
            if not _is_folder(new):
                self._place_file(new, name)
            elif self._make_folder(self.folder / name):
                self._merge(draft, name)

    def _make_folder(self, path: Path) -> bool:
        """Return whether the folder is there now. Nothing is ever written through a link."""
        if os.path.lexists(path) and not _is_folder(path):
            if not self.overwrite:
                self.fetched.kept.append(path)
                return False
            path.unlink()
        path.mkdir(exist_ok=True)
        return True

    def _place_file(self, new: Path, name: Path) -> None:
        path, checksum = self.folder / name, _checksum(new)
        if os.path.lexists(path):
            present = _checksum(path)
            if present and present == checksum:
                self.fetched.files.append(path)
                return
            if _is_folder(path) or not (self.overwrite or self._is_outdated(name, present, new)):
                self.fetched.kept.append(path)
                return
        _move(new, path)
        self.record.checksums[str(name)] = checksum or ""
        self.fetched.files.append(path)

    def _is_outdated(self, name: Path, present: str | None, new: Path) -> bool:
        """Return whether an unchanged earlier download is here, which `new` may replace."""
        if not present or present != self.record.checksums.get(str(name)):
            return False
        return self.may_shrink or new.lstat().st_size >= (self.folder / name).lstat().st_size


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    """Give a hidden folder. If `folder` is made for it and stays empty, both are removed."""
    is_new = not os.path.lexists(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # A lock on a folder is seen only on this machine, so the name has the machine in it.
        prefix = f".hive-download-{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"
        for abandoned in folder.glob(f"{prefix}*"):  # One stays behind if hive is killed.
            with suppress(OSError), _locked(abandoned) as is_ours:
                if is_ours and any(abandoned.iterdir()):
                    shutil.rmtree(abandoned)
        with tempfile.TemporaryDirectory(prefix=prefix, dir=folder) as draft, _locked(Path(draft)):
            yield Path(draft)
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Try to hold a lock on the folder, and give whether that worked."""
    descriptor, is_ours = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), False
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        yield is_ours
    finally:
        os.close(descriptor)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _checksum(path: Path) -> str | None:
    """Return what identifies a link or a readable file, and None for anything else."""
    if path.is_symlink():
        return f"link to {path.readlink()}"
    if path.is_file():
        with suppress(PermissionError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _move(new: Path, path: Path) -> None:
    if os.path.lexists(path) and not new.is_symlink():
        # Otherwise a power cut could leave an empty file in place of the old one.
        with new.open("rb") as file:
            os.fsync(file.fileno())
    try:
        new.replace(path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with _draft_in(path.parent) as draft:  # Another file system is mounted there.
            shutil.copy2(new, draft / path.name, follow_symlinks=False)
            _move(draft / path.name, path)


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count
