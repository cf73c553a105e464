"""Tells a file's format from its first bytes, whatever its name, and unpacks it within limits."""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path

from hive.core import InputError
from hive.profiler.formats.errors import NotATraceError
from hive.profiler.formats.kineto import read_kineto
from hive.profiler.trace import Trace

MAX_JSON_BYTES = 16 * 1024**3
MAX_XSPACE_BYTES = 2 * 1024**3

_HEAD_BYTES = 4096
_GZIP = b"\x1f\x8b"
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\]])')
# The tag of a plane, its length, and the tag of its id or name.
_XSPACE = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f][\x08\x12]")


def read_file(file: Path) -> Trace:
    try:
        with file.open("rb") as stream:
            if not stream.peek().startswith(_GZIP):
                return _read_stream(stream, file)
            with gzip.GzipFile(fileobj=stream) as unpacked:
                return _read_stream(unpacked, file)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"Cannot read {file}: its gzip data is cut off or damaged.") from error
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except InputError as error:
        error.message = f"Cannot read {file}: {error.message}."
        raise


def _read_stream(stream: BufferedIOBase, file: Path) -> Trace:
    head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    if not head:
        raise InputError("it is empty", remedy="Capture again, and for a shorter time.")
    if _XSPACE.match(head):
        from hive.profiler.formats.xspace import read_xspace

        read = _Limited(head, stream, file, MAX_XSPACE_BYTES).read
        return read_xspace(b"".join(iter(lambda: read(2**24), b"")), file)
    if _JSON.match(head):
        return read_kineto(_Limited(head, stream, file, MAX_JSON_BYTES).read, file)
    if head.startswith(_UTF16) and _JSON.match(head.decode("utf-16", "replace").encode()):
        return read_kineto(_as_utf8(_Limited(head, stream, file, MAX_JSON_BYTES).read), file)
    raise NotATraceError("it is not a trace")


class _Limited:
    """A stream whose head has been read already, and which may give only so many bytes."""

    def __init__(self, head: bytes, rest: BufferedIOBase, file: Path, limit: int) -> None:
        self._head, self._rest, self._limit, self._given = head, rest, limit, 0
        self._check(file.stat().st_size)

    def read(self, size: int) -> bytes:
        data, self._head = self._head or self._rest.read(size), b""
        self._given += len(data)
        self._check(self._given)
        return data

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise InputError(
                f"unpacked, it is larger than the limit of {self._limit >> 30} GiB",
                remedy="Capture for a shorter time.",
            )


def _as_utf8(read_utf16: Callable[[int], bytes]) -> Callable[[int], bytes]:
    decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")
    return lambda size: decoder.decode(read_utf16(size)).encode()
