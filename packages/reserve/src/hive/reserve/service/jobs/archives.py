"""Joins the gzipped tars of several nodes into one, as they arrive."""

import gzip
import io
import posixpath
import tarfile
import zlib
from collections.abc import Generator, Iterator, Mapping
from itertools import chain
from typing import Any

from hive.core import HiveError

_CHUNK_BYTES = 256 * 1024
_END = bytes(2 * tarfile.BLOCKSIZE)
_WITH_GZIP_HEADER = 16 + zlib.MAX_WBITS

EMPTY_ARCHIVE = gzip.compress(_END, mtime=0)


def joined(archives: Mapping[str, Iterator[bytes]]) -> Generator[bytes, None, None]:
    """Yield one archive, in which each of these has the folder that its key names.

    All of them are begun before anything is yielded, so most failures come before the first chunk.
    After a later failure the archive has no end, and so cannot be taken for a whole one.
    """
    begun = {folder: chain([next(chunks)], chunks) for folder, chunks in archives.items()}
    packer = zlib.compressobj(1, wbits=_WITH_GZIP_HEADER)
    for folder, chunks in begun.items():
        try:
            yield from filter(None, map(packer.compress, _moved(chunks, folder)))
        except (tarfile.TarError, zlib.error, gzip.BadGzipFile, EOFError) as error:
            raise HiveError(f"The results for '{folder}' arrived damaged: {error}.") from error
    yield packer.compress(_END) + packer.flush()


def _moved(chunks: Iterator[bytes], folder: str) -> Iterator[bytes]:
    """Yield the blocks of an archive's members, with their names moved into the folder."""
    with gzip.GzipFile(fileobj=io.BufferedReader(_Reader(chunks))) as stream:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK_BYTES) as archive:
            while member := archive.next():
                content = archive.extractfile(member) if member.isfile() else None
                member.name = posixpath.normpath(f"{folder}/{member.name}")
                if member.islnk():
                    member.linkname = posixpath.normpath(f"{folder}/{member.linkname}")
                yield member.tobuf(tarfile.GNU_FORMAT)
                while content and (chunk := content.read(_CHUNK_BYTES)):
                    yield chunk
                yield bytes(-member.size % tarfile.BLOCKSIZE)
        # Only the end tells whether the node could read everything.
        while stream.read(_CHUNK_BYTES):
            pass


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = filter(None, chunks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._chunk.readinto(buffer)):
            self._chunk = io.BytesIO(next(self._chunks, b""))
            count = self._chunk.readinto(buffer)
        return count
