"""Reads any range of the bytes inside a gzip file."""

import io
import zlib
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import uuid4

from hive.core import InputError
from hive.ml.io.files import DataFile
from hive.ml.io.formats import table

MAGIC = b"\x1f\x8b"

_BUFFER_BYTES = 2**20
# Deflate expands data at most about 1,000 times, so this also bounds the memory of one step.
_STEP_BYTES = 16 * 1024
_WITH_GZIP_HEADER = zlib.MAX_WBITS | 16


class _Checkpoint(NamedTuple):
    position: int
    """The offset in the decompressed data."""
    offset: int
    """The offset in the file."""
    inflater: Any
    """The decompressor's state, or None between two members of the file."""


class GzipFile:
    """The decompressed content of a file.

    Gzip can be decoded only from its start. Each process therefore keeps copies of the
    decompressor at intervals, and resumes from the nearest, so that reading all the chunks of a
    file in any order takes linear time and no disk space.
    """

    def __init__(self, file: DataFile) -> None:
        self.file = file
        self._key = uuid4().hex

    def read(self, start: int, stop: int) -> bytes:
        """Return the decompressed bytes from `start` up to `stop`, or fewer where the data ends."""
        checkpoints, interval = _checkpoints(self._key), table.CHUNK_BYTES // 4
        earlier = (
            checkpoint for checkpoint in list(checkpoints.values()) if checkpoint.position <= start
        )
        position, offset, inflater = max(earlier, key=lambda checkpoint: checkpoint.offset)
        inflater, chunks = inflater and inflater.copy(), []
        with self.file.open() as stream:
            buffered = io.BufferedReader(stream, _BUFFER_BYTES)
            buffered.seek(offset)
            while position < stop and (packed := buffered.read(_STEP_BYTES)):
                inflater, data = self._inflate(inflater, packed)
                if position + len(data) > start:
                    chunks.append(data[max(start - position, 0) : stop - position])
                position, offset = position + len(data), offset + len(packed)
                if position // interval not in checkpoints:
                    state = inflater and inflater.copy()
                    checkpoints[position // interval] = _Checkpoint(position, offset, state)
        if inflater and offset == self.file.size:
            raise InputError(f"{self.file} is cut short.", remedy="Save or copy it again.")
        return b"".join(chunks)

    def _inflate(self, inflater: Any, packed: bytes) -> tuple[Any, bytes]:
        """Decompress the next bytes. A file may have several members, with zeros after each."""
        data = []
        try:
            while packed := packed if inflater else packed.lstrip(b"\0"):
                inflater = inflater or zlib.decompressobj(_WITH_GZIP_HEADER)
                data.append(inflater.decompress(packed))
                inflater, packed = None if inflater.eof else inflater, inflater.unused_data
        except zlib.error as error:
            message = f"{self.file} is damaged ({error})."
            raise InputError(message, remedy="Save or copy it again.") from error
        return inflater, b"".join(data)


@lru_cache(maxsize=256)
def _checkpoints(_key: str) -> dict[int, _Checkpoint]:
    return {0: _Checkpoint(0, 0, None)}
