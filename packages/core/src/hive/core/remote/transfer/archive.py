"""Extracts a gzipped tar that arrives without a connection, such as over HTTP, all or nothing."""

import gzip
import io
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from hive.core.errors import HiveError
from hive.core.remote.transfer.destination import Destination
from hive.core.remote.transfer.entries import SECOND_NS, CopyResult, FileEntry
from hive.core.remote.transfer.history import CopyHistory
from hive.core.remote.transfer.overwrite_policy import Ownership

if TYPE_CHECKING or sys.version_info >= (3, 11, 4):
    import tarfile
else:  # Debian 12 has Python 3.11.2, whose tarfile lacks the extraction filters.
    from backports import tarfile

_CHUNK_BYTES = 256 * 1024
_EMPTY_FOLDER = "/nonexistent/hive-archive"
"""A path that does not exist, so that the user's own links cannot affect tarfile's filter."""


def extract_archive(
    chunks: Iterator[bytes],
    folder: Path,
    *,
    origin: str,
    subfolder: str = ".",
    overwrite: bool = False,
    may_shrink: bool = True,
    on_file: Callable[[Path], object] | None = None,
    on_left_out: Callable[[str], object] | None = None,
) -> CopyResult:
    """Extract a gzipped tar. No file changes until the whole archive has arrived.

    A folder never replaces a file, and a file never replaces a folder.

    Args:
        chunks: The bytes of the archive.
        folder: The destination. Nothing is written outside it.
        origin: A name for the archive's source, such as a job.
        subfolder: The path inside `folder` to extract into.
        overwrite: Whether to replace any local file. Otherwise, a file or link is replaced only if
            an archive of the same `origin` wrote it, and it is unedited.
        may_shrink: Whether a shorter file may replace a longer one without `overwrite`.
        on_file: Called with each file and link that matches the archive afterwards.
        on_left_out: Called with the name of each member that is skipped: a device, or a link that
            leads out of the archive.

    Returns:
        The counts of what was written. `kept` lists every local path that was in the way.

    Raises:
        HiveError: The archive is damaged or incomplete, or a file cannot be written.
    """
    history = CopyHistory()
    destination = Destination(
        folder,
        Ownership(history, origin, adopts=False),
        stands_for=".",
        overwrite=overwrite,
        may_shrink=may_shrink,
    )
    archive, is_new = _Extractor(destination, subfolder), not os.path.lexists(folder)
    try:
        archive.receive(chunks)
        names = archive.commit()
    except (tarfile.TarError, ValueError, OverflowError) as error:  # Such as a NUL in a name.
        raise HiveError(
            f"The download into {folder / subfolder} is damaged or was cut short: {error}.",
            remedy="Fetch it again.",
        ) from error
    finally:
        destination.discard_staged()
        history.save()
        if is_new:
            with suppress(OSError):
                folder.rmdir()
    if on_file:
        for name in names:
            on_file(folder / name)
    if on_left_out:
        for name in archive.left_out:
            on_left_out(name)
    return replace(destination.copied, kept=destination.obstacles)


class _Extractor:
    """Stages the files of an archive, and defers its folders and links until it has ended."""

    def __init__(self, destination: Destination, subfolder: str) -> None:
        self.left_out: list[str] = []
        self._destination = destination
        self._subfolder = PurePosixPath(subfolder)
        self._folders: list[str] = []
        self._links: dict[str, str] = {}

    def receive(self, chunks: Iterator[bytes]) -> None:
        with io.BufferedReader(_Stream(_decompressed(chunks)), _CHUNK_BYTES) as stream:
            if not stream.peek(1):
                return
            with tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK_BYTES) as archive:
                while member := archive.next():
                    if not self._stage_member(archive, member):
                        self.left_out.append(member.name)
            # Only the end has gzip's checksum, and tells whether the sender could read everything.
            while stream.read(_CHUNK_BYTES):
                pass

    def commit(self) -> list[str]:
        """Move everything into place, and return the files and links that were not obstructed."""
        destination = self._destination
        names = sorted({*destination.staged, *self._links}, key=PurePosixPath)
        for name in self._folders:
            destination.make_folder(name, 0o777)
        destination.commit_staged()
        for name, link in self._links.items():
            destination.make_link(name, link)
        return [name for name in names if not destination.is_obstructed(name)]

    def _stage_member(self, archive: tarfile.TarFile, raw_member: tarfile.TarInfo) -> bool:
        """Stage one member, and return False if it has to be left out."""
        try:
            member = tarfile.data_filter(raw_member, _EMPTY_FOLDER)
        except tarfile.FilterError:
            return False
        name = str(self._subfolder / member.name)
        if member.isdir():
            self._folders.append(name)
        elif member.issym():
            self._links[name] = member.linkname
        elif member.islnk():
            original = str(self._subfolder / member.linkname)
            if original not in self._links:
                return self._destination.stage_hard_link(name, original)
            link = member.replace(linkname=self._links[original])
            link.type = tarfile.SYMTYPE
            return self._stage_member(archive, link)
        elif source := archive.extractfile(raw_member):
            entry = FileEntry(
                stat.S_IFREG | member.mode, member.size, int(member.mtime * SECOND_NS)
            )
            self._destination.stage(name, iter(lambda: source.read(_CHUNK_BYTES), b""), entry)
        return True


def _decompressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=io.BufferedReader(_Stream(chunks))) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk
    except (zlib.error, gzip.BadGzipFile, EOFError) as error:
        raise tarfile.TarError(str(error)) from error


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._unread = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count
