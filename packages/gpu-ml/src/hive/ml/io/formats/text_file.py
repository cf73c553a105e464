"""Reads a text file, plain or gzipped, as chunks that each start at a line boundary."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hive.core import InputError, detect_encoding
from hive.ml.io.files import DataFile
from hive.ml.io.formats import gzip_file, table
from hive.ml.io.formats.table import Chunk

MAX_LINE_LENGTH = 2**24
_BUFFER_BYTES = 2**20
_CODE_UNITS = {"utf-16-le": "<u2", "utf-16-be": ">u2", "utf-32-le": "<u4", "utf-32-be": ">u4"}


class TextFile:
    """A text file in any supported encoding, from which any chunk can be decoded on its own."""

    def __init__(self, file: DataFile) -> None:
        self.file = file
        self._bytes = gzip_file.GzipFile(file) if file.read(0, 2) == gzip_file.MAGIC else file
        self.encoding = detect_encoding(self._head())

    def beginning(self) -> str:
        """Return the first kilobyte as text, without a byte order mark."""
        return self._bytes.read(0, 1024).decode(self.encoding, errors="replace").lstrip("\ufeff")

    def first_lines(self) -> Iterator[str]:
        """Yield lines from the start of the file, reading only as far as they are consumed."""
        buffered = io.BufferedReader(_Stream(self._bytes.read))
        return self._lines(io.TextIOWrapper(buffered, self.encoding, errors="replace"))

    def lines(self, text: str) -> Iterator[str]:
        """Yield the lines of a decoded chunk."""
        return self._lines(io.StringIO(text, newline=None))

    def decode(self, chunk: Chunk) -> str:
        """Read a chunk, and return its text."""
        data = self._bytes.read(chunk.start, chunk.stop)
        try:
            return data.decode(self.encoding)
        except UnicodeDecodeError:
            # A file that starts in plain ASCII may turn out to be Latin-1 much later.
            return data.decode(self.encoding.replace("utf-8", "cp1252"), errors="replace")

    def plan_chunks(self) -> list[Chunk]:
        """Split the file into chunks at line ends that are outside quotes.

        This reads the whole file, because nothing else tells which line ends are inside quotes.
        """
        chunks, start, line, is_last = list[Chunk](), 0, 1, False
        while not is_last:
            stop, lines, is_last = self._end_of_chunk(start)
            chunks.append(Chunk(start, stop, lines + 1, line))
            start, line = stop, line + lines
        return chunks

    def _head(self) -> bytes:
        """Return the start of the file, from which its encoding is detected."""
        head = self._bytes.read(0, _BUFFER_BYTES)
        # If the cut splits the first non-ASCII character, UTF-8 would look like Windows-1252.
        return head[:-4] if len(head) == _BUFFER_BYTES and head[:-4].isascii() else head

    def _end_of_chunk(self, start: int) -> tuple[int, int, bool]:
        """Return where the chunk stops, how many line ends it has, and whether it is the last."""
        unit = np.dtype(_CODE_UNITS.get(self.encoding, "u1"))
        size = table.CHUNK_BYTES // 2
        while size < 8 * MAX_LINE_LENGTH:
            # A last chunk of only blank lines would hide that the row above them is the last.
            data = self._bytes.read(start, start + size * 5 // 4)
            is_last = len(data) < size * 5 // 4
            codes = np.frombuffer(data, unit, (len(data) if is_last else size) // unit.itemsize)
            ends = np.flatnonzero(codes == ord("\n"))
            ends = ends if ends.size else np.flatnonzero(codes[:-1] == ord("\r"))
            if is_last:
                return start + len(data), ends.size, True
            if ends.size:
                quotes_before = np.searchsorted(np.flatnonzero(codes == ord('"')), ends)
                outside = np.flatnonzero(quotes_before % 2 == 0)
                last = int(outside[-1]) if outside.size else ends.size - 1
                return start + (int(ends[last]) + 1) * unit.itemsize, last + 1, False
            size *= 2
        raise self._line_too_long_error()

    def _lines(self, text: io.TextIOBase) -> Iterator[str]:
        while line := text.readline(MAX_LINE_LENGTH):
            if "\0" in line:
                raise InputError(
                    f"{self.file} is not a text file.", remedy="Save it as CSV or Parquet."
                )
            if len(line) == MAX_LINE_LENGTH:
                raise self._line_too_long_error()
            yield line.lstrip("\ufeff").rstrip(" \n\x1a") + "\n"

    def _line_too_long_error(self) -> InputError:
        return InputError(
            f"{self.file} has a line past the limit of {MAX_LINE_LENGTH:,} characters.",
            remedy="Save it as Parquet, or with one row on each line.",
        )


class _Stream(io.RawIOBase):
    """A sequential stream over a function that reads ranges of bytes."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read, self._position, self._ahead = read, 0, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._ahead.readinto(buffer):
            return count
        data = self._read(self._position, self._position + _BUFFER_BYTES)
        self._position, self._ahead = self._position + len(data), io.BytesIO(data)
        return self._ahead.readinto(buffer)
