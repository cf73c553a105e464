"""Splits the lines of a CSV file into rows of cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, tee
from typing import NamedTuple

from hive.core import InputError
from hive.ml.io.files import DataFile

ESCAPED_QUOTE = '\\"'


class Row(NamedTuple):
    """One row of a CSV file, which may span several lines."""

    line: int
    """The line of the file on which the row starts, counted from 1."""
    cells: list[str]
    text: str
    """The row as the file spells it."""

    @property
    def is_empty(self) -> bool:
        """Whether every cell is blank."""
        return not any(cell.strip() for cell in self.cells)

    @property
    def is_comment(self) -> bool:
        """Whether it looks like the header or footer that `numpy.savetxt` writes."""
        return self.text.startswith(("# ", "#\n"))

    def cells_at(self, columns: Sequence[int]) -> list[str]:
        """Return the cells in these columns, with an empty one wherever the row is too short."""
        return [self.cells[i] if i < len(self.cells) else "" for i in columns]

    def bare_cells(self) -> list[str]:
        """Return those of its cells that are neither empty nor in quotes."""
        quoted = set(re.findall('"([^"]*)"', self.text))
        return [cell for cell in self.cells if cell and cell not in quoted and '"' not in cell]


def split_rows(file: DataFile, lines: Iterable[str], delimiter: str, first: int) -> Iterator[Row]:
    """Yield every row, also the empty ones. `first` is the number of the first line."""
    parse = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    lines, again = tee(_with_doubled_quotes(lines, delimiter))
    reader, line = parse(lines), first
    try:
        for cells in reader:
            spanned = list(islice(again, reader.line_num + first - line))
            if len(spanned) > 1 or (cells and cells[-1].endswith("\n")):
                # A stray quote swallows the rows after it, which only a strict reading notices.
                next(parse(spanned, strict=True))
            yield Row(line, cells, "".join(spanned))
            line += len(spanned)
    except csv.Error as error:
        raise InputError(
            f"{file}, line {line}: a quote is never closed, or a cell is too long ({error})."
        ) from error


def _with_doubled_quotes(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    r"""Rewrite the `\"` of Spark and R as `""`, in those lines that are valid only that way."""
    opening = '"(?:[^"]++|"")*+'
    cells = rf'(?:(?: *{opening}"|[^"{delimiter}\n][^{delimiter}\n]*+|)[{delimiter}\n])*+'
    whole, unfinished = re.compile(cells), re.compile(cells + opening)
    open_quote = ""
    for line in lines:
        if ESCAPED_QUOTE in line:
            # Spark escapes a cell's last backslash too, and R does not.
            spark = re.sub(r"\\.", lambda pair: pair[0].replace(ESCAPED_QUOTE, '""'), line)
            r = re.sub(rf'\\"(?![{delimiter}\n])', '""', line)
            readings = (line, spark, r)
            ending = [text for text in readings if whole.fullmatch(open_quote + text)]
            going_on = [text for text in readings if unfinished.fullmatch(open_quote + text)]
            valid = [text for text in readings if text in ending or text in going_on]
            # A row that starts on this line most likely ends on it too.
            line = next(iter(valid if open_quote else ending or going_on), line)
        if '"' in line:
            open_quote = '"' if unfinished.fullmatch(open_quote + line) else ""
        yield line
