"""The interface that every file format implements: named columns, read one chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import pairwise
from shlex import quote
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hive.core import InputError
from hive.ml.arrays import Floats
from hive.ml.io.files import DataFile

CHUNK_BYTES = 32 * 1024**2
"""The size of a chunk's numbers in memory. It is fixed, so results do not depend on the machine."""


class Chunk(NamedTuple):
    """A range of a file, from `start` up to `stop`, in rows or, for a text file, in bytes."""

    start: int
    stop: int
    rows: int
    """The number of rows. For a text file it is an upper bound."""
    line: int = 0


class ColumnShape(NamedTuple):
    """The precision and width of a column of numbers."""

    fits_float32: bool = False
    """Whether float32 holds the values exactly."""
    length: int | None = None
    """The length of each cell, if the cells are lists."""


NO_VALUES = ColumnShape(fits_float32=True, length=0)
"""The shape of a column that has no values in one file, and so fits any shape in the others."""


class NumberFormat(NamedTuple):
    """How a text file writes numbers.

    The delimiter is included because files with different delimiters may come from different
    programs.
    """

    delimiter: str
    decimal_mark: str


class ColumnGroup(NamedTuple):
    """Columns that are read as one matrix, in which a list takes one column per element."""

    shapes: dict[str, ColumnShape]
    dtype: type[np.floating[Any]] = np.float64

    @property
    def width(self) -> int:
        """The number of columns in the matrix."""
        return sum(shape.length or 1 for shape in self.shapes.values())

    @property
    def names(self) -> list[str]:
        """The names of the matrix's columns, such as `price` or `embedding[3]`."""
        return [
            name if shape.length is None else f"{name}[{i}]"
            for name, shape in self.shapes.items()
            for i in range(shape.length or 1)
        ]

    @property
    def sources(self) -> list[str]:
        """The name of the file's column behind each column of the matrix."""
        return [name for name, shape in self.shapes.items() for _ in range(shape.length or 1)]


@dataclass(frozen=True)
class RawChunk:
    """The contents of one chunk, before missing values are handled."""

    matrices: list[Floats]
    """One matrix for each group, with NaN where a value is missing."""
    cells: dict[str, pa.Array]
    """The columns that were requested as they are stored in the file."""
    notes: list[str] = field(default_factory=list)


class Table(ABC):
    """One data file, seen as named columns.

    A table holds no open file, so that it can be sent to workers.
    """

    file: DataFile
    names: Sequence[str]
    implicit: Sequence[str] = ()
    """Row labels and the like, which are features only on request."""
    blank: Sequence[str] = ()
    """The implicit columns that are unnamed and start out empty. Any value makes one a feature."""
    from_path: Sequence[str] = ()
    """The columns that come from the names of the file's folders."""
    spellings: Mapping[str, str] = MappingProxyType({})
    """Maps a name as the file spells it to the column's name, such as `# x` to `x`."""
    quotes_text = False
    """Whether the file uses quotes to tell the text NA from a missing value."""
    omits_nulls = False
    """Whether the format may leave out a column whose values are all missing."""
    named = True
    """Whether the column names come from the file, and are not generated."""
    has_row_counts = True
    """Whether each chunk's number of rows is exact."""

    @property
    @abstractmethod
    def is_empty(self) -> bool:
        """Whether the file has no rows of data."""

    @abstractmethod
    def shape(self, name: str) -> ColumnShape:
        """Return a numeric column's shape. Raise `InputError` if it is known not to be numeric."""

    @abstractmethod
    def plan_chunks(self, groups: Sequence[ColumnGroup]) -> list[Chunk]:
        """Split the file into chunks for reading these groups.

        The first group is the features. There are no groups if only cells will be read.
        """

    @abstractmethod
    def read(self, chunk: Chunk, groups: Sequence[ColumnGroup], cells: Sequence[str]) -> RawChunk:
        """Read one chunk: a matrix for each group, and the `cells` columns as they are stored."""

    def describe_row(self, chunk: Chunk, row: int) -> str:
        """Return the file and position of a chunk's row, for an error message."""
        return f"{self.file}, row {chunk.start + row + 1}"

    @abstractmethod
    def cell_type(self, name: str) -> pa.DataType:
        """Return the type in which `read` gives the column's cells."""

    def is_untyped(self, name: str) -> bool:
        """Return whether the cells are text that may also stand for numbers or missing values."""
        return False

    def number_formats(self, names: Sequence[str]) -> set[NumberFormat]:
        """Return the ways of writing numbers that the first rows of these columns prove."""
        return set()

    def assume_number_format(self, proven: Set[NumberFormat]) -> None:  # noqa: B027 - only text has one
        """Adopt the number format of the dataset's other files, unless this one proves another."""

    def notes(self, used: Sequence[str]) -> list[str]:
        """Return notes on the guesses that were made about the file, to show to the user."""
        return []


def rows_per_chunk(groups: Sequence[ColumnGroup]) -> int:
    """Return how many rows of these groups fit in `CHUNK_BYTES`."""
    row_bytes = sum(group.width * np.dtype(group.dtype).itemsize for group in groups)
    # However narrow the numbers are, ids and labels take room too.
    return max(CHUNK_BYTES // max(row_bytes, 64), 1)


def even_chunks(start: int, stop: int, count: int) -> list[Chunk]:
    """Divide a range of rows into `count` chunks of nearly equal size."""
    edges = [start + (stop - start) * i // count for i in range(count + 1)] if count else []
    return [Chunk(a, b, b - a) for a, b in pairwise(edges)]


def numbered_names(count: int) -> list[str]:
    """Return the default column names `column1`, `column2` and so on."""
    return [f"column{i + 1}" for i in range(count)]


def drop_hint(name: str) -> str:
    """Return the end of a remedy that tells the user how to drop a column."""
    return f"leave the column out with --drop {quote(name)}."


def not_numeric_error(place: DataFile | str, name: str, what: object) -> InputError:
    """Return the error for a column that holds `what` instead of numbers."""
    return InputError(
        f"{place}: column '{name}' holds {what}, not numbers.",
        remedy=f"Encode it as numbers, or {drop_hint(name)}",
    )
