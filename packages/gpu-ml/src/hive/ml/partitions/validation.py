"""Checks that data is numbers, and says where it is not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse

from hive.ml.arrays import Array, Floats
from hive.ml.devices import namespace, on_gpu, to_host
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


def as_matrix(piece: Any, dtype: np.dtype[Any], place: Place) -> Array:
    """A frame or array as numbers in row order, copied only if it must be. Gaps become NaN."""
    if on_gpu(piece):
        return namespace(piece).ascontiguousarray(piece, dtype)
    if issparse(piece):
        raise BadValueError("X is sparse, and only dense data works.", remedy="Use X.toarray().")
    if isinstance(piece, pd.DataFrame) or piece.dtype == object:
        matrix = _frame_values(pd.DataFrame(piece), dtype, place)
    else:
        matrix = np.ma.filled(piece.astype(dtype, copy=False), np.nan)
    return np.require(np.asarray(matrix), requirements=["C", "ALIGNED"])


def find_gap(matrix: Array, labels: Sequence[object], place: Place) -> BadValueError | None:
    """The error for the first value that is not finite."""
    if to_host(namespace(matrix).isfinite(matrix).all()):
        return None
    matrix = to_host(matrix)
    row, column = np.argwhere(~np.isfinite(matrix))[0]
    what = "a missing value (NaN)" if np.isnan(matrix[row, column]) else "an infinite value"
    return gap_error(labels[column], what, place.of_row(row))


def gap_error(label: object, what: str, where: str) -> BadValueError:
    return BadValueError(
        f"Column {quoted(label)} has {what} in {where}.",
        remedy="Fill it in, or leave out the row or the column.",
    )


def as_numbers(values: NDArray[Any], labels: Sequence[object], place: Place) -> Floats:
    """Targets or weights as finite float64, in the shape that they came in."""
    table = values.reshape(len(values), len(labels))
    if table.dtype.kind not in "biuf":
        frame = pd.DataFrame(table, columns=list(labels)).infer_objects()
        matrix = _frame_values(frame, np.dtype(np.float64), place)
    else:
        matrix = table.astype(np.float64, copy=False)
    if error := find_gap(matrix, labels, place):
        raise error
    return np.ascontiguousarray(matrix).reshape(values.shape)


def as_weights(values: NDArray[Any], place: Place) -> Floats:
    weights = as_numbers(values, ["sample_weight"], place)
    if (weights < 0).any():
        raise BadValueError(f"sample_weight is negative in {place.of_row(int(weights.argmin()))}.")
    return weights


def quoted(label: object) -> str:
    return f"'{label}'" if isinstance(label, str) else str(label)


def _frame_values(frame: pd.DataFrame, dtype: np.dtype[Any], place: Place) -> Floats:
    if all(isinstance(kind, np.dtype) and _is_number(kind) for kind in frame.dtypes):
        return frame.to_numpy(dtype)
    matrix = np.empty(frame.shape, dtype)
    for at, (label, column) in enumerate(frame.items()):
        if not _is_number(column.dtype):
            _refuse_text(label, column, place)
            working_dtype([column.dtype], [label])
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
        f"Column {quoted(label)} holds {what}, where real numbers are needed.",
        remedy="Leave it out, or encode it as numbers.",
    )
