"""What every format offers: named columns, read a chunk at a time."""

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
"""Of numbers in memory. It is fixed, so that a result does not depend on who reads the file."""


class Chunk(NamedTuple):
    """From `start` up to `stop`, in rows, or for text in bytes."""

    start: int
    stop: int
    rows: int
    """For text, at most this many."""
    line: int = 0


class ColumnShape(NamedTuple):
    """Of a column of numbers."""

    fits_float32: bool = False
    """Whether float32 holds them exactly."""
    length: int | None = None
    """Of each cell, if cells are lists."""


NO_VALUES = ColumnShape(fits_float32=True, length=0)
"""The shape of a column that has only gaps in this file, and so fits any shape in the others."""


class NumberFormat(NamedTuple):
    """How a text file writes numbers. Files with another delimiter may have another origin."""

    delimiter: str
    decimal_mark: str


class ColumnGroup(NamedTuple):
    """Columns to read as one matrix, in which a list takes a column for each of its numbers."""

    shapes: dict[str, ColumnShape]
    dtype: type[np.floating[Any]] = np.float64

    @property
    def width(self) -> int:
        return sum(shape.length or 1 for shape in self.shapes.values())

    @property
    def names(self) -> list[str]:
        """Of the matrix's columns."""
        return [
            name if shape.length is None else f"{name}[{at}]"
            for name, shape in self.shapes.items()
            for at in range(shape.length or 1)
        ]

    @property
    def sources(self) -> list[str]:
        """For each of the matrix's columns, the file's column that it comes from."""
        return [name for name, shape in self.shapes.items() for _ in range(shape.length or 1)]


@dataclass(frozen=True)
class RawChunk:
    matrices: list[Floats]
    """One for each group, with NaN where a value is missing."""
    cells: dict[str, pa.Array]
    """Columns as the file has them."""
    notes: list[str] = field(default_factory=list)


class Table(ABC):
    """It holds no open file, so that it can travel to workers."""

    file: DataFile
    names: Sequence[str]
    implicit: Sequence[str] = ()
    """Row labels and the like, which are features only on request."""
    blank: Sequence[str] = ()
    """Those implicit columns that have no name and start empty. Any value makes one a feature."""
    from_path: Sequence[str] = ()
    """The columns that come from the names of the file's folders."""
    spellings: Mapping[str, str] = MappingProxyType({})
    """The names that the file spells differently, by that spelling, such as `x` by `# x`."""
    quotes_text = False
    """Whether the file tells the text NA from a gap, by quotes."""
    omits_nulls = False
    """Whether the format may leave out a column that has only gaps."""
    named = True
    """Whether the names are the file's own."""
    has_row_counts = True
    """Whether each chunk's number of rows is exact."""

    @property
    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def shape(self, name: str) -> ColumnShape:
        """Refuses a column that is known not to hold numbers."""

    @abstractmethod
    def plan_chunks(self, groups: Sequence[ColumnGroup]) -> list[Chunk]:
        """Prepare to read these groups, of which the first is the features, or only cells."""

    @abstractmethod
    def read(
        self, chunk: Chunk, groups: Sequence[ColumnGroup], cells: Sequence[str]
    ) -> RawChunk: ...

    def describe_row(self, chunk: Chunk, row: int) -> str:
        return f"{self.file}, row {chunk.start + row + 1}"

    @abstractmethod
    def cell_type(self, name: str) -> pa.DataType:
        """Return the type in which `read` gives the column's cells."""

    def is_untyped(self, name: str) -> bool:
        """Return whether the column's cells are text that may also stand for numbers or gaps."""
        return False

    def number_formats(self, names: Sequence[str]) -> set[NumberFormat]:
        """Return the ways of writing numbers that the first rows of these columns prove."""
        return set()

    def assume_number_format(self, proven: Set[NumberFormat]) -> None:  # noqa: B027 - only text has one
        """Read numbers as other files of the data write them, unless this one proves otherwise."""

    def notes(self, used: Sequence[str]) -> list[str]:
        """Guesses that the user should know of."""
        return []


def rows_per_chunk(groups: Sequence[ColumnGroup]) -> int:
    row_bytes = sum(group.width * np.dtype(group.dtype).itemsize for group in groups)
    # However narrow the numbers are, ids and labels take room too.
    return max(CHUNK_BYTES // max(row_bytes, 64), 1)


def even_chunks(start: int, stop: int, count: int) -> list[Chunk]:
    edges = [start + (stop - start) * at // count for at in range(count + 1)] if count else []
    return [Chunk(a, b, b - a) for a, b in pairwise(edges)]


def numbered_names(count: int) -> list[str]:
    return [f"column{at + 1}" for at in range(count)]


def drop_hint(name: str) -> str:
    return f"leave the column out with --drop {quote(name)}."


def not_numeric_error(place: DataFile | str, name: str, what: object) -> InputError:
    return InputError(
        f"{place}: column '{name}' holds {what}, not numbers.",
        remedy=f"Encode it as numbers, or {drop_hint(name)}",
    )
