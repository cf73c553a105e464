"""Converts data to finite numbers, and names the row and column where that fails."""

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
class RowOffset:
    """Where a partition lies in the user's data, for error messages.

    Its rows are counted from `start`, or from the beginning of the numbered `partition`.
    """

    start: int = 0
    partition: int | None = None

    def describe_row(self, row: int) -> str:
        """Return the words that locate one of the partition's rows."""
        inside = "" if self.partition is None else f" of partition {self.partition}"
        return f"row {self.start + row}{inside}"


def working_dtype(dtypes: Sequence[Any], labels: Sequence[object]) -> np.dtype[Any]:
    """Return float32 if every column fits it, or else float64. Refuse non-numeric columns."""
    for dtype, label in zip(dtypes, labels, strict=True):
        # Only its values can tell what an object column holds.
        if dtype != np.dtype(object) and not _is_number(dtype):
            raise _not_numeric_error(label, f"{dtype} values")
    single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes)
    return np.dtype(np.float32 if single else np.float64)


def as_matrix(partition: Any, dtype: np.dtype[Any], offset: RowOffset) -> Array:
    """Convert a frame or array to a row-major matrix, with NaN for missing values.

    The data is copied only if that is necessary.
    """
    if on_gpu(partition):
        return namespace(partition).ascontiguousarray(partition, dtype)
    if issparse(partition):
        raise BadValueError("X is sparse, and only dense data works.", remedy="Use X.toarray().")
    if isinstance(partition, pd.DataFrame) or partition.dtype == object:
        matrix = _frame_values(pd.DataFrame(partition), dtype, offset)
    else:
        matrix = np.ma.filled(partition.astype(dtype, copy=False), np.nan)
    return np.require(np.asarray(matrix), requirements=["C", "ALIGNED"])


def find_non_finite(
    matrix: Array, labels: Sequence[object], offset: RowOffset
) -> BadValueError | None:
    """Return the error for the first value that is not finite, or None if all are."""
    if to_host(namespace(matrix).isfinite(matrix).all()):
        return None
    matrix = to_host(matrix)
    row, column = np.argwhere(~np.isfinite(matrix))[0]
    what = "a missing value (NaN)" if np.isnan(matrix[row, column]) else "an infinite value"
    return non_finite_error(labels[column], what, offset.describe_row(row))


def non_finite_error(label: object, what: str, where: str) -> BadValueError:
    """Return the error for a missing or infinite value in a column."""
    return BadValueError(
        f"Column {quoted(label)} has {what} in {where}.",
        remedy="Fill it in, or leave out the row or the column.",
    )


def as_numbers(values: NDArray[Any], labels: Sequence[object], offset: RowOffset) -> Floats:
    """Convert targets or weights to finite float64 values, keeping their shape."""
    table = values.reshape(len(values), len(labels))
    if table.dtype.kind not in "biuf":
        frame = pd.DataFrame(table, columns=list(labels)).infer_objects()
        matrix = _frame_values(frame, np.dtype(np.float64), offset)
    else:
        matrix = table.astype(np.float64, copy=False)
    if error := find_non_finite(matrix, labels, offset):
        raise error
    return np.ascontiguousarray(matrix).reshape(values.shape)


def as_weights(values: NDArray[Any], offset: RowOffset) -> Floats:
    """Convert sample weights to float64, and refuse any that is negative or not finite."""
    weights = as_numbers(values, ["sample_weight"], offset)
    if (weights < 0).any():
        raise BadValueError(
            f"sample_weight is negative in {offset.describe_row(int(weights.argmin()))}."
        )
    return weights


def quoted(label: object) -> str:
    """Return a column's label for a message, in quotes if it is text."""
    return f"'{label}'" if isinstance(label, str) else str(label)


def _frame_values(frame: pd.DataFrame, dtype: np.dtype[Any], offset: RowOffset) -> Floats:
    if all(isinstance(kind, np.dtype) and _is_number(kind) for kind in frame.dtypes):
        return frame.to_numpy(dtype)
    matrix = np.empty(frame.shape, dtype)
    for i, (label, column) in enumerate(frame.items()):
        if not _is_number(column.dtype):
            _check_no_text(label, column, offset)
            working_dtype([column.dtype], [label])
        matrix[:, i] = column.to_numpy(dtype, na_value=np.nan)
    return matrix


def _check_no_text(label: object, column: "pd.Series[Any]", offset: RowOffset) -> None:
    for row, value in enumerate(column):
        if isinstance(value, str | bytes):
            raise _not_numeric_error(label, f"text ({value[:40]!r} in {offset.describe_row(row)})")


def _is_number(dtype: Any) -> bool:
    return bool(dtype.kind == "b" or (pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "c"))


def _not_numeric_error(label: object, what: str) -> BadValueError:
    return BadValueError(
        f"Column {quoted(label)} holds {what}, where real numbers are needed.",
        remedy="Leave it out, or encode it as numbers.",
    )
