"""Draws lines that fit a terminal without wrapping, and that are readable without colour."""

import itertools
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from rich.console import Console
from rich.text import Text

from hive.core.cli import print_line, printable
from hive.reserve.domain.nodes import Gpu

GAP = 2
NARROWEST = 40
STYLES = {
    "free": "green",
    "yours": "bold cyan",
    "booked": "blue",
    "busy": "yellow",
    "maintenance": "magenta",
    "broken": "red",
    "unknown": "red",
    "split": "dim",
}

_IN_ASCII = str.maketrans("·■◆▲×░━═╎▂▄▆█…", ".#@!x/-=|1234~")  # noqa: RUF001
_VENDOR_PREFIX = re.compile(r"^(NVIDIA |AMD |Tesla |GeForce |Instinct )+")

Cell = Text | str | None


@dataclass(frozen=True)
class Viewport:
    """The space that a view may fill. A view with more than `rows` rows is summarised."""

    width: int
    rows: int
    clips: bool = True
    """Whether a table's cells may be cut short."""

    @classmethod
    def of_output(cls, *, rows: int, unfolded: bool) -> Self:
        """Return the viewport of standard output, with no row limit if `unfolded` is set."""
        width = max(shutil.get_terminal_size().columns, NARROWEST)
        return cls(width, sys.maxsize if unfolded else rows, clips=sys.stdout.isatty())


def plain(text: str, style: str = "") -> Text:
    """Return untrusted text as one printable line."""
    return Text(printable(re.sub(r"[\t\n\r\u2028\u2029]+", " ", text)), style)


def fitted(text: Text, width: int, *, right: bool = False) -> Text:
    """Truncate or pad text to exactly `width` cells."""
    cell = Text.assemble(text)
    cell.truncate(width, overflow="ellipsis")
    padding = " " * (width - cell.cell_len)
    return Text.assemble(padding, cell) if right else Text.assemble(cell, padding)


def table(columns: str, rows: Iterable[Sequence[Cell]], viewport: Viewport) -> list[Text]:
    """Draw a table whose headings are the comma-separated `columns`.

    A heading that starts with `>` is aligned right. One that starts with `~` marks a column that
    may be truncated when the table is too wide.
    """
    headings = columns.split(", ")
    lines = [[plain(heading.lstrip(">~"), "bold") for heading in headings]]
    lines += ([c if isinstance(c, Text) else plain(c or "-") for c in row] for row in rows)
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    shrinkable = [
        index for index, heading in enumerate(headings) if heading[0] == "~" and viewport.clips
    ]
    while shrinkable and sum(widths) + GAP * (len(widths) - 1) > viewport.width:
        widest = max(shrinkable, key=widths.__getitem__)
        if widths[widest] <= 6:
            break
        widths[widest] -= 1
    return [
        side_by_side(
            fitted(cell, width, right=heading[0] == ">")
            for cell, width, heading in zip(line, widths, headings, strict=True)
        )
        for line in lines
    ]


def side_by_side(cells: Iterable[Text]) -> Text:
    """Join cells into one line, with a gap between them."""
    line = Text(" " * GAP).join(cells)
    line.rstrip()
    return line


def wrapped(items: Iterable[Text], viewport: Viewport) -> list[Text]:
    """Arrange items into lines, with as many on each line as fit."""
    lines: list[Text] = []
    for item in items:
        if lines and lines[-1].cell_len + GAP + item.cell_len <= viewport.width:
            item = side_by_side([lines.pop(), item])
        lines.append(item)
    return lines


def paragraphs(*parts: Sequence[Text]) -> list[Text]:
    """Join groups of lines with a blank line between them, skipping empty groups."""
    return list(itertools.chain.from_iterable([Text(), *part] for part in parts if part))[1:]


def model_name(gpu: Gpu) -> str:
    """Return a GPU's model without the vendor and brand prefixes."""
    return _VENDOR_PREFIX.sub("", gpu.model or "unknown")


def models_of(gpus: Iterable[Gpu]) -> str:
    """Return the most common model, followed by the number of other models if there are any."""
    (commonest, _), *others = Counter(map(model_name, gpus)).most_common()
    return f"{commonest} +{len(others)}" if others else commonest


def for_output(line: Text) -> Text:
    """Replace with ASCII the characters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        line = line.copy()
        line.plain = line.plain.translate(_IN_ASCII).encode(encoding, "replace").decode(encoding)
    return line


def print_lines(lines: Iterable[Text]) -> None:
    """Print lines, in colour if standard output is a terminal."""
    page = for_output(Text("\n").join(lines))
    if sys.stdout.isatty():
        Console().print(page, soft_wrap=True)
    else:
        print_line(page.plain)
