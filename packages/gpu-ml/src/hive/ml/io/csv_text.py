"""From the bytes of a CSV file to rows, and to pieces that each start with a row."""

import codecs
import csv
import io
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from itertools import islice, tee
from typing import NamedTuple, TextIO

import numpy as np

from hive.core import InputError
from hive.ml.io import table
from hive.ml.io.locations import File
from hive.ml.io.table import Piece

LONGEST_LINE = 2**24
_BUFFER_BYTES = 2**20
_CODE_UNITS = {"utf-16-le": "<u2", "utf-16-be": ">u2", "utf-32-le": "<u4", "utf-32-be": ">u4"}


class Row(NamedTuple):
    line: int
    """Of the file, counted from 1."""
    cells: list[str]

    def at(self, columns: Sequence[int]) -> list[str]:
        """The cells in these columns, with an empty one wherever the row is too short."""
        return [self.cells[at] if at < len(self.cells) else "" for at in columns]


class Text:
    def __init__(self, file: File) -> None:
        self.file = file
        self.encoding = _encoding(file.read(0, _BUFFER_BYTES))

    def first_rows(self, delimiter: str) -> Generator[Row]:
        with self.file.open() as stream:
            buffered = io.BufferedReader(stream, _BUFFER_BYTES)
            text = io.TextIOWrapper(buffered, self.encoding, errors="replace")
            yield from self._rows(text, delimiter, 1)

    def rows(self, piece: Piece, text: str, delimiter: str) -> Iterator[Row]:
        return self._rows(io.StringIO(text, newline=None), delimiter, piece.line)

    def decode(self, piece: Piece) -> str:
        data = self.file.read(piece.start, piece.stop)
        try:
            return data.decode(self.encoding)
        except UnicodeDecodeError:
            # A file that starts in plain ASCII may turn out to be Latin-1 much later.
            return data.decode(self.encoding.replace("utf-8", "cp1252"), errors="replace")

    def cut(self) -> list[Piece]:
        """Reads the whole file, since only that tells which line ends are inside quotes."""
        pieces, start, line = list[Piece](), 0, 1
        while start < self.file.size:
            stop, lines = self._end_of_piece(start)
            pieces.append(Piece(start, stop, lines + 1, line))
            start, line = stop, line + lines
        return pieces

    def _end_of_piece(self, start: int) -> tuple[int, int]:
        unit = np.dtype(_CODE_UNITS.get(self.encoding, "u1"))
        size = table.PIECE_BYTES // 2
        while size < 8 * LONGEST_LINE:
            # A last piece of only blank lines would hide that the row above them is the last.
            is_last = self.file.size - start < size * 1.25
            data = self.file.read(start, self.file.size if is_last else start + size)
            codes = np.frombuffer(data, unit, len(data) // unit.itemsize)
            ends = np.flatnonzero(codes == ord("\n"))
            ends = ends if ends.size else np.flatnonzero(codes[:-1] == ord("\r"))
            if is_last:
                return self.file.size, ends.size
            if ends.size:
                quotes_before = np.searchsorted(np.flatnonzero(codes == ord('"')), ends)
                outside = np.flatnonzero(quotes_before % 2 == 0)
                last = int(outside[-1]) if outside.size else ends.size - 1
                return start + (int(ends[last]) + 1) * unit.itemsize, last + 1
            size *= 2
        raise self._too_long()

    def _rows(self, text: TextIO, delimiter: str, first: int) -> Generator[Row]:
        """Every row that has anything in it."""
        parse = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
        lines, again = tee(self._lines(text))
        reader, line = parse(lines), first
        try:
            for cells in reader:
                spanned = list(islice(again, reader.line_num + first - line))
                if len(spanned) > 1 or (cells and cells[-1].endswith("\n")):
                    # A stray quote swallows the rows after it, which only a strict reading notices.
                    next(parse(spanned, strict=True))
                if any(cell.strip() for cell in cells):
                    yield Row(line, cells)
                line += len(spanned)
        except csv.Error as error:
            raise InputError(
                f"{self.file}, line {line}: a quote is never closed, "
                f"or a cell is too long ({error})."
            ) from error

    def _lines(self, text: TextIO) -> Iterator[str]:
        while line := text.readline(LONGEST_LINE):
            if "\0" in line:
                raise InputError(
                    f"{self.file} is not a text file.", remedy="Save it as CSV or Parquet."
                )
            if len(line) == LONGEST_LINE:
                raise self._too_long()
            yield line.lstrip("\ufeff").rstrip(" \n\x1a") + "\n"

    def _too_long(self) -> InputError:
        return InputError(f"{self.file} has a line past the limit of {LONGEST_LINE:,} characters.")


def _encoding(start: bytes) -> str:
    """With its byte order, since a piece from the middle has no mark of that."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if start.startswith("\ufeff".encode(encoding)):
            return encoding
    if start.count(0) > len(start) / 4:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"
