"""Saves a gzipped tar that arrives by another way than a connection, whole or not at all."""

import gzip
import io
import os
import stat
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from hive.core.errors import HiveError
from hive.core.remote.transfer.destination import Destination
from hive.core.remote.transfer.entries import SECOND_NS, CopyResult, Entry
from hive.core.remote.transfer.history import CopyRecords
from hive.core.remote.transfer.ownership import Ownership

_CHUNK_BYTES = 256 * 1024
_EMPTY_FOLDER = "/nonexistent/hive-archive"
"""A path with nothing in it, so that the user's links have no say in which members are harmless."""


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
    """Unpack a gzipped tar in `subfolder` of `folder`. Nothing changes until all of it has arrived.

    Without `overwrite`, a file or link is replaced only if an archive of the same `origin` wrote it
    and it is unedited, and by a shorter file only with `may_shrink`. A folder never replaces a
    file, nor a file a folder. The result's `kept` names all that was in the way.

    `on_file` gets each file and link that is now here as it is in the archive. `on_left_out` gets
    the name of each device, and of each link that leads out of the archive.
    """
    records = CopyRecords()
    destination = Destination(
        folder,
        Ownership(records, origin, adopts=False),
        stands_for=".",
        overwrite=overwrite,
        may_shrink=may_shrink,
    )
    archive, is_new = _Archive(destination, subfolder), not os.path.lexists(folder)
    try:
        archive.receive(chunks)
        names = archive.land()
    except (tarfile.TarError, ValueError, OverflowError) as error:  # Such as a NUL in a name.
        raise HiveError(
            f"The download into {folder / subfolder} is damaged or was cut short: {error}.",
            remedy="Fetch it again.",
        ) from error
    finally:
        destination.discard_drafts()
        records.save()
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


class _Archive:
    """Writes the files as drafts, and holds the folders and links back until the end has come."""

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
                    if not self._take(archive, member):
                        self.left_out.append(member.name)
            # Only the end has gzip's checksum, and tells whether the sender could read everything.
            while stream.read(_CHUNK_BYTES):
                pass

    def land(self) -> list[str]:
        """Move everything into place, and return the files and links that nothing held back."""
        destination = self._destination
        names = sorted({*destination.drafts, *self._links}, key=PurePosixPath)
        for name in self._folders:
            destination.make_folder(name, 0o777)
        destination.land_drafts()
        for name, link in self._links.items():
            destination.make_link(name, link)
        return [name for name in names if not destination.is_obstructed(name)]

    def _take(self, archive: tarfile.TarFile, sent: tarfile.TarInfo) -> bool:
        """Take in one member, and return False if it has to be left out."""
        try:
            member = tarfile.data_filter(sent, _EMPTY_FOLDER)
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
                return self._destination.copy_draft(name, original)
            twin = member.replace(linkname=self._links[original])
            twin.type = tarfile.SYMTYPE
            return self._take(archive, twin)
        elif source := archive.extractfile(sent):
            entry = Entry(stat.S_IFREG | member.mode, member.size, int(member.mtime * SECOND_NS))
            self._destination.write_draft(name, iter(lambda: source.read(_CHUNK_BYTES), b""), entry)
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
        self._chunks, self._left = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count
