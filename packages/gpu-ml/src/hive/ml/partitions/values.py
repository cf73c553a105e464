"""Checks that data is numbers, and says where it is not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hive.ml.arrays import Floats
from hive.ml.errors import BadValueError


@dataclass(frozen=True)
class Place:
    """Where a piece lies in the user's data: rows count from `start`, or within a `partition`."""

    start: int = 0
    partition: int | None = None

    def of_row(self, row: int) -> str:
        inside = "" if self.partition is None else f" of partition {self.partition}"
        return f"row {self.start + row}{inside}"


def working_dtype(dtypes: Sequence[Any], labels: Sequence[object]) -> np.dtype[Any]:
    """float32 if every column is, and otherwise float64. Refuses columns of other things."""
    for dtype, label in zip(dtypes, labels, strict=True):
        # Only its values can tell what an object column holds.
        if dtype != np.dtype(object) and not _is_number(dtype):
            raise _not_numbers(label, f"{dtype} values")
    single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes)
    return np.dtype(np.float32 if single else np.float64)


def as_matrix(piece: Any, dtype: np.dtype[Any], place: Place) -> Floats:
    """A frame or array as finite numbers in row order, copied only if it must be."""
    is_frame = isinstance(piece, pd.DataFrame)
    if is_frame or piece.dtype == object:
        frame = pd.DataFrame(piece)
        matrix = _frame_values(frame, dtype, place)
    else:
        matrix = np.ma.filled(piece.astype(dtype, copy=False), np.nan)
    matrix = np.require(np.asarray(matrix), requirements=["C", "ALIGNED"])
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        label = piece.columns[column] if is_frame else column
        what = "a missing value (NaN)" if np.isnan(matrix[row, column]) else "an infinite value"
        raise BadValueError(
            f"Column {_quoted(label)} has {what} in {place.of_row(row)}.",
            remedy="Fill it in, or leave out the row or the column.",
        )
    return matrix


def as_weights(piece: Any, place: Place) -> Floats:
    weights = as_matrix(pd.DataFrame({"sample_weight": piece}), np.dtype(np.float64), place)[:, 0]
    if (weights < 0).any():
        raise BadValueError(f"sample_weight is negative in {place.of_row(int(weights.argmin()))}.")
    return weights


def _frame_values(frame: pd.DataFrame, dtype: np.dtype[Any], place: Place) -> Floats:
    if all(isinstance(kind, np.dtype) and _is_number(kind) for kind in frame.dtypes):
        return frame.to_numpy(dtype)
    matrix = np.empty(frame.shape, dtype)
    for at, (label, column) in enumerate(frame.items()):
        if not _is_number(column.dtype):
            _refuse_text(label, column, place)
        matrix[:, at] = column.to_numpy(dtype, na_value=np.nan)
    return matrix


def _refuse_text(label: object, column: "pd.Series[Any]", place: Place) -> None:
    for row, value in enumerate(column):
        if isinstance(value, str | bytes):
            raise _not_numbers(label, f"text ({value[:40]!r} in {place.of_row(row)})")


def _is_number(dtype: Any) -> bool:
    return bool(dtype.kind == "b" or (pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "c"))


def _not_numbers(label: object, what: str) -> BadValueError:
    return BadValueError(
        f"Column {_quoted(label)} holds {what}, where real numbers are needed.",
        remedy="Leave it out, or encode it as numbers.",
    )


def _quoted(label: object) -> str:
    return f"'{label}'" if isinstance(label, str) else str(label)
