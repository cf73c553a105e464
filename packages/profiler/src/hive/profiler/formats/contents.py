"""Tells a file's format from its first bytes, whatever its name, and unpacks it within limits."""

import codecs
import contextlib
import gzip
import re
import zlib
from collections.abc import Callable
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path

from hive.core import InputError
from hive.profiler.formats.errors import LimitError, NotATraceError
from hive.profiler.formats.kineto import read_kineto
from hive.profiler.trace import Trace

MAX_JSON_BYTES = 16 * 1024**3
MAX_XSPACE_BYTES = 2 * 1024**3
# Real traces unpack to between 5 and 30 times their size.
MAX_GROWTH = 200
MAX_BYTES_AT_ANY_GROWTH = 128 * 1024**2

_HEAD_BYTES = 4096
_GZIP = b"\x1f\x8b"
_BAD_GZIP = "its gzip data is cut off or damaged"
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\]])')
_EXPORT = re.compile(rb'\{\s*"hiveExport"')
# The tag of a plane, its length, and the tag of its id or name.
_XSPACE = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f][\x08\x12]")


def read_file(file: Path) -> Trace:
    try:
        with file.open("rb") as stream:
            if not stream.peek().startswith(_GZIP):
                return _read_source(_Source(stream, file), file)
            with gzip.GzipFile(fileobj=stream) as unpacked:
                return _read_source(_Source(unpacked, file), file)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except InputError as error:
        error.message = f"Cannot read {file}: {error.message}."
        raise


def is_export(file: Path) -> bool:
    """Whether `hive profile report --perfetto` wrote it."""
    with contextlib.suppress(OSError, EOFError, zlib.error), file.open("rb") as stream:
        packed = stream.peek().startswith(_GZIP)
        return bool(_EXPORT.match((gzip.GzipFile(fileobj=stream) if packed else stream).read(64)))
    return False


class _Source:
    """A stream that ends where its packing is damaged, and may give only so many bytes."""

    def __init__(self, stream: BufferedIOBase, file: Path) -> None:
        self.damaged = False
        self._stream, self._stored = stream, file.stat().st_size
        self._limit, self._given = MAX_JSON_BYTES, 0
        self.head = self._unread = self._next(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)

    def limited_to(self, limit: int) -> Callable[[int], bytes]:
        self._limit = limit
        self._check(self._stored)
        return self._read

    def _read(self, size: int) -> bytes:
        data, self._unread = self._unread or self._next(size), b""
        self._given += len(data)
        self._check(self._given)
        return data

    def _next(self, size: int) -> bytes:
        """By `read1`, since `read` drops what it has unpacked when it meets damage."""
        parts = []
        try:
            while size and not self.damaged and (part := self._stream.read1(size)):
                parts.append(part)
                size -= len(part)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            self.damaged = True
        return b"".join(parts)

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise LimitError(f"unpacked, it is larger than the limit of {self._limit >> 30} GiB")
        # A pipe has the size 0.
        if size > MAX_BYTES_AT_ANY_GROWTH and size > MAX_GROWTH * self._stored > 0:
            raise NotATraceError(
                f"it unpacks to more than the limit of {MAX_GROWTH} times its size"
            )


def _read_source(source: _Source, file: Path) -> Trace:
    try:
        trace = _read_format(source, file)
    except NotATraceError:
        if source.damaged:
            raise InputError(_BAD_GZIP, remedy="Copy or capture it again.") from None
        raise
    if source.damaged:
        return replace(trace, warnings=(f"{_BAD_GZIP.capitalize()}.", *trace.warnings))
    return trace


def _read_format(source: _Source, file: Path) -> Trace:
    head = source.head
    if not head and not source.damaged:
        raise InputError(
            "it is empty",
            remedy="A profiler leaves an empty file when it is killed, or when an XSpace passes "
            "2 GB. Capture for a shorter time.",
        )
    if _XSPACE.match(head):
        from hive.profiler.formats.xspace import read_xspace

        return read_xspace(source.limited_to(MAX_XSPACE_BYTES), file)
    if _JSON.match(head):
        return read_kineto(source.limited_to(MAX_JSON_BYTES), file)
    if head.startswith(_UTF16) and _JSON.match(head.decode("utf-16", "replace").encode()):
        return read_kineto(_as_utf8(source.limited_to(MAX_JSON_BYTES)), file)
    raise NotATraceError("it is not a trace")


def _as_utf8(read_utf16: Callable[[int], bytes]) -> Callable[[int], bytes]:
    decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")
    return lambda size: decoder.decode(read_utf16(max(size, 4))).encode()
