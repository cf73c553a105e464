"""Writes the tar stream that receive.sh reads."""

import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hive.core.errors import HiveError
from hive.core.remote.transfer.entries import SECOND_NS, FileEntry, ProgressMeter

_CHUNK_BYTES = 1024**2


class Source(NamedTuple):
    """A local file, folder or link to upload."""

    name: str
    """The file's path inside the folder on the node."""
    path: str
    entry: FileEntry


def pack(sources: Iterable[Source], meter: ProgressMeter) -> Iterator[bytes]:
    """Yield the archive in chunks of about 1 MiB, so that small files share one write."""
    buffered: list[bytes] = []
    size = 0
    for source in sources:
        for piece in _member(source, meter):
            buffered.append(piece)
            size += len(piece)
            if size >= _CHUNK_BYTES:
                yield b"".join(buffered)
                buffered, size = [], 0
    yield b"".join([*buffered, tarfile.TarInfo("complete").tobuf(), bytes(tarfile.RECORDSIZE)])


def _member(source: Source, meter: ProgressMeter) -> Iterator[bytes]:
    name, path, entry = source
    if entry.is_folder:
        # Its owner must be able to fill it, now and in a later copy.
        yield _header(name, tarfile.DIRTYPE, entry._replace(mode=entry.mode | 0o700, size=0))
    elif entry.is_link:
        link = os.readlink(path)  # noqa: PTH115 - a Path would tidy the text
        yield _header(name, tarfile.SYMTYPE, entry._replace(size=0), link)
    else:
        yield from _file(name, path, meter)


def _file(name: str, path: str, meter: ProgressMeter) -> Iterator[bytes]:
    with io.FileIO(path) as file:
        entry = FileEntry.of(os.fstat(file.fileno()))
        yield _header(name, tarfile.REGTYPE, entry)
        remaining = entry.size
        while remaining:
            if not (chunk := file.read(min(remaining, _CHUNK_BYTES))):
                raise HiveError(f"{path} shrank while it was being copied.", remedy="Try again.")
            remaining -= len(chunk)
            meter.add(len(chunk))
            yield chunk
    yield bytes(-entry.size % tarfile.BLOCKSIZE)


def _header(name: str, kind: bytes, entry: FileEntry, link: str = "") -> bytes:
    member = tarfile.TarInfo(f"files/{name}")
    member.type, member.linkname = kind, link
    member.mode, member.size = entry.mode & 0o777, entry.size
    seconds, nanoseconds = divmod(entry.mtime_ns, SECOND_NS)
    member.pax_headers = {"mtime": f"{seconds}.{nanoseconds:09}"}
    return member.tobuf(tarfile.PAX_FORMAT)
