"""Reads one trace file: unzips it within limits, and detects its format from its first bytes."""

import codecs
import contextlib
import gzip
import re
import zlib
from collections.abc import Callable
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path

from hive.core import InputError, detect_encoding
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
_BOM = "\ufeff"
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\]])')
_EXPORT = re.compile(rb'\{\s*"hiveExport"')
# The tag of a plane, its length, and the tag of its id or name.
_XSPACE = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f][\x08\x12]")


def read_file(file: Path) -> Trace:
    """Read a trace of any format, whatever its name. An `InputError` names the file and cause."""
    try:
        with file.open("rb") as stream:
            if not stream.peek().startswith(_GZIP):
                return _read_stream(_LimitedStream(stream, file), file)
            with gzip.GzipFile(fileobj=stream) as unpacked:
                return _read_stream(_LimitedStream(unpacked, file), file)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except InputError as error:
        error.message = f"Cannot read {file}: {error.message}."
        raise


def is_export(file: Path) -> bool:
    """Return whether `hive profile report --perfetto` wrote the file."""
    with contextlib.suppress(OSError, EOFError, zlib.error), file.open("rb") as stream:
        packed = stream.peek().startswith(_GZIP)
        return bool(_EXPORT.match((gzip.GzipFile(fileobj=stream) if packed else stream).read(64)))
    return False


class _LimitedStream:
    """A stream that ends where its gzip data is damaged, and raises beyond a size limit."""

    def __init__(self, stream: BufferedIOBase, file: Path) -> None:
        self.damaged = False
        self._stream, self._file_size = stream, file.stat().st_size
        self._limit, self._bytes_read = MAX_JSON_BYTES, 0
        self.head = self._unread = self._next(_HEAD_BYTES)

    def skip_prefix(self, prefix: bytes) -> None:
        self._unread = self._unread.removeprefix(prefix)

    def limited_to(self, limit: int) -> Callable[[int], bytes]:
        self._limit = limit
        self._check(self._file_size)
        return self._read

    def _read(self, size: int) -> bytes:
        data, self._unread = self._unread or self._next(size), b""
        self._bytes_read += len(data)
        self._check(self._bytes_read)
        return data

    def _next(self, size: int) -> bytes:
        """Read with `read1`, because `read` drops what it has unpacked when it meets damage."""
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
        if size > MAX_BYTES_AT_ANY_GROWTH and size > MAX_GROWTH * self._file_size > 0:
            raise NotATraceError(
                f"it unpacks to more than the limit of {MAX_GROWTH} times its size"
            )


def _read_stream(stream: _LimitedStream, file: Path) -> Trace:
    try:
        trace = _read_format(stream, file)
    except NotATraceError:
        if stream.damaged:
            raise InputError(_BAD_GZIP, remedy="Copy or capture it again.") from None
        raise
    if stream.damaged:
        return replace(trace, warnings=(f"{_BAD_GZIP.capitalize()}.", *trace.warnings))
    return trace


def _read_format(stream: _LimitedStream, file: Path) -> Trace:
    head = stream.head
    if not head and not stream.damaged:
        raise InputError(
            "it is empty",
            remedy="A profiler leaves an empty file when it is killed, or when an XSpace passes "
            "2 GB. Capture for a shorter time.",
        )
    if _XSPACE.match(head):
        from hive.profiler.formats.xspace import read_xspace

        return read_xspace(stream.limited_to(MAX_XSPACE_BYTES), file)
    if _JSON.match(head):
        return read_kineto(stream.limited_to(MAX_JSON_BYTES), file)
    # JSON that an editor or PowerShell saved again may have a byte order mark, or be UTF-16.
    encoding = detect_encoding(head)
    if _JSON.match(head.decode(encoding, "replace").removeprefix(_BOM).encode()):
        stream.skip_prefix(_BOM.encode(encoding))
        return read_kineto(_as_utf8(stream.limited_to(MAX_JSON_BYTES), encoding), file)
    raise NotATraceError("it is not a trace")


def _as_utf8(read: Callable[[int], bytes], encoding: str) -> Callable[[int], bytes]:
    """Wrap `read` so that it transcodes. Four bytes are always enough for one character."""
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    return lambda size: decoder.decode(read(max(size, 4))).encode()
