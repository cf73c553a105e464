"""Reads a column of class labels, whose type is inferred from its values in all files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hive.core import InputError
from hive.ml.io.formats import number_parser
from hive.ml.io.formats.csv.spreadsheets import unguard_formula
from hive.ml.io.formats.table import Table

LabelType = Literal["integer", "boolean", "text"]
_ValueType = Literal["number", "boolean", "code", "word"]

# Not 007, 1E5 or 1,000, nor more digits than a float holds: as numbers they would change.
_PLAIN_NUMBER = re.compile(
    r"(?![+-]?[1-9][0-9]{0,2}[.,]000$)[+-]?(?:0|[1-9][0-9]{0,14})"
    r"(?:[.,][0-9]*(?:[eE][+-]?[0-9]+)?|[eE][+-][0-9]+)?"
)
_COMMON_MISSING_WORDS = {"na", "n/a", "#n/a", "nan", "null"}
_DTYPES = {"integer": np.int64, "boolean": np.bool_, "text": object}


class LabelSummary(NamedTuple):
    """The kinds of values that one chunk has in the label column."""

    value_types: frozenset[_ValueType]
    missing_words: frozenset[str]
    """The labels seen that mean a missing value if the column holds numbers, such as NA."""


class InvalidLabelError(Exception):
    """A cell cannot be read as a label of the column's type."""

    def __init__(self, row: int, value: object) -> None:
        self.row = row
        if isinstance(value, str) and number_parser.is_text(value):
            self.what = f"text ('{value[:40]}'), which names no class of the model"
            self.remedy = "Give the same kind of labels as the model was fitted on."
        else:
            self.what = f"{value}, which names no class"
            self.remedy = "For quantities, fit a regressor."


@dataclass(frozen=True)
class LabelParser:
    """Converts the cells of a label column to integers, booleans or text."""

    kind: LabelType
    missing_labels: frozenset[str] = frozenset()
    """The labels that the user has declared to be missing values."""
    missing_words: frozenset[str] = number_parser.MISSING_WORDS
    """The lower-case words that also mean a missing value in a file without types."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """A model's classes that start with a formula guard, keyed by their text without it."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the converted labels."""
        return np.dtype(_DTYPES[self.kind])

    def convert(self, cells: Any, *, untyped: bool) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return each row's label, and which rows have none."""
        values, codes = _distinct(cells)
        labels, absent = np.zeros(len(values), self.dtype), np.zeros(len(values), bool)
        for i, value in enumerate(values):
            if self._is_missing(value, untyped):
                absent[i] = True
            elif (label := self._label(value)) is None:
                raise InvalidLabelError(int((codes == i).argmax()), value)
            else:
                labels[i] = label
        return labels[codes], absent[codes]

    def _is_missing(self, value: object, untyped: bool) -> bool:
        if _is_null(value) or _as_text(value) in self.missing_labels:
            return True
        return untyped and str(value).lower() in self.missing_words

    def _label(self, value: Any) -> object:
        if self.kind == "text":
            return self.renamed.get(text := _as_text(value), text)
        if isinstance(value, str):
            value = number_parser.parse(value, "," if "," in value else ".")
        if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
            value = int(value)
        is_label = isinstance(value, int) and (self.kind == "integer" or value in (0, 1))
        return value if is_label and -(2**63) <= value < 2**63 else None


def check_not_lists(table: Table, name: str) -> None:
    """Refuse a label column whose cells are lists or other nested values."""
    if pa.types.is_nested(table.cell_type(name)):
        raise InputError(f"{table.file}: column '{name}' holds lists, not labels.")


def summarize_labels(
    cells: Any, missing_labels: Sequence[str], table: Table, name: str
) -> LabelSummary:
    """Summarise the labels that one chunk of a table has in the column `name`."""
    untyped = table.is_untyped(name)
    values = [
        v for v in _distinct(cells)[0] if not _is_null(v) and _as_text(v) not in missing_labels
    ]
    words = {v for v in values if untyped and v.lower() in number_parser.MISSING_WORDS}
    words -= {"NA"} if table.quotes_text else set()
    value_types = {_value_type(value, untyped) for value in values if value not in words}
    return LabelSummary(frozenset(value_types), frozenset(words))


def infer_label_parser(
    summaries: Iterable[LabelSummary], missing_labels: Sequence[str]
) -> tuple[LabelParser, list[str]]:
    """Return a parser for the column, and the classes that other programs read as missing.

    Among numbers, NA is a missing value. Among words it is a class, and only an empty cell is
    missing.
    """
    value_types, words = set[_ValueType](), set[str]()
    for summary in summaries:
        value_types |= summary.value_types
        words |= summary.missing_words
    if "word" in value_types or not value_types:
        doubtful = sorted(word for word in words if word.lower() in _COMMON_MISSING_WORDS)
        return LabelParser("text", frozenset(missing_labels), frozenset({""})), doubtful
    kind: LabelType = (
        "integer"
        if value_types == {"number"}
        else "boolean"
        if value_types == {"boolean"}
        else "text"
    )
    return LabelParser(kind, frozenset(missing_labels)), []


def label_parser_for_classes(classes: Sequence[Any], missing_labels: Sequence[str]) -> LabelParser:
    """Return a parser for labels that will be compared with a fitted model's classes."""
    if not isinstance(classes[0], str):
        return LabelParser(
            "boolean" if isinstance(classes[0], bool) else "integer", frozenset(missing_labels)
        )
    known = set(classes)
    renamed = {
        unguard_formula(name): name for name in classes if unguard_formula(name) not in known
    }
    # NA is missing unless the model has it as a class, and so is `?` if the classes are all codes.
    words = (
        number_parser.MISSING_WORDS
        if all(map(number_parser.is_number, known))
        else {"", *_COMMON_MISSING_WORDS}
    )
    unknown = frozenset(words) - {name.lower() for name in known if name}
    return LabelParser("text", frozenset(missing_labels), unknown, renamed)


def _distinct(cells: Any) -> tuple[list[Any], NDArray[np.int32]]:
    """Return the distinct values, and each row's index into them."""
    plain = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if not any(test(cells.type) for test in plain):
        cells = cells.cast(pa.string())
    elif pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _is_null(value: object) -> bool:
    return value is None or value != value


def _as_text(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _value_type(value: object, untyped: bool) -> _ValueType:
    if isinstance(value, bool):
        return "boolean"
    if not isinstance(value, str):
        return "code" if isinstance(value, int) and value >= 2**63 else "number"
    if untyped and _PLAIN_NUMBER.fullmatch(value):
        return "number"
    return "code" if untyped and number_parser.is_number(value) else "word"
