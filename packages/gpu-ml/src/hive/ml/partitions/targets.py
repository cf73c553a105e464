"""What a model learns to predict: numbers or class labels, in one column or several."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from hive.ml import engine
from hive.ml.errors import BadValueError
from hive.ml.partitions.fingerprints import data_changed_error
from hive.ml.partitions.partitioning import Partitioning, host_values, is_lazy, partitioning_of
from hive.ml.partitions.validation import RowOffset, as_numbers, non_finite_error, quoted

Classes = list[NDArray[Any]]


@dataclass(frozen=True)
class Target:
    """An input y, with its partitions, its columns and, for a classifier, its classes."""

    partitioning: Partitioning
    ndim: int
    columns: Sequence[object]
    """What error messages call each column."""
    names: list[str] | None
    """The column names, if y is a data frame."""
    classes: Classes
    """The sorted labels of each column. It is empty for a numeric target."""

    @property
    def width(self) -> int:
        """The number of columns in y."""
        return len(self.columns)

    def without_data(self) -> "Target":
        """Return a copy without the data, which is small enough to send to a worker."""
        return replace(self, partitioning=Partitioning([]))

    def encode(self, partition: Any, offset: RowOffset) -> NDArray[Any]:
        """Convert a partition of y to float64, or to indices into `classes`."""
        table = host_values(partition).reshape(len(partition), self.width)
        if self.classes:
            pairs = zip(self.classes, table.T, strict=True)
            table = np.stack([_encode_labels(*pair) for pair in pairs], axis=1)
        else:
            table = as_numbers(table, self.columns, offset)
        return table[:, 0] if self.ndim == 1 else table

    def decode(self, encoded: NDArray[Any]) -> NDArray[Any]:
        """Convert the result of `encode` back to the original values."""
        if not self.classes:
            return encoded
        pairs = zip(self.classes, encoded.reshape(len(encoded), -1).T, strict=True)
        return np.stack([classes[codes] for classes, codes in pairs], axis=1).reshape(encoded.shape)


def numeric_target(y: Any, *, multiple: bool = True) -> Target:
    """Validate y as a numeric target. Unless `multiple` is true, it must have a single column."""
    if y is None:
        raise BadValueError("This estimator requires y to be passed, but the target y is None.")
    if issparse(y):
        raise BadValueError("y is sparse, and only dense data works.", remedy="Use y.toarray().")
    values = y if is_lazy(y) else host_values(y)
    if values.ndim not in (1, 2):
        raise BadValueError(f"y must have one or two dimensions, and has {values.ndim}.")
    if getattr(values, "dtype", np.dtype(object)).kind == "c":
        raise BadValueError("Complex data not supported: y must be real numbers or labels.")
    columns = _column_labels(y, values)
    if not columns or (len(columns) > 1 and not multiple):
        raise BadValueError(f"y should be a 1d array, and has {len(columns)} columns.")
    if values.ndim == 2 and not multiple:
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    names = [str(name) for name in columns] if hasattr(y, "columns") else None
    return Target(partitioning_of(values), values.ndim if multiple else 1, columns, names, [])


def class_target(y: Any, *, multiple: bool = False) -> Target:
    """Validate y as class labels, and read it once to find its classes."""
    target = numeric_target(y, multiple=multiple)
    partitions = engine.Partitions(
        [engine.PartitionRecipe.of(partition) for partition in target.partitioning.partitions]
    )
    job = engine.MapReduceJob(
        partial(_partition_classes, target.columns, target.partitioning.lazy),
        partial(_merge_classes, target.columns),
    )
    classes = partitions.map_reduce(job, serial=True)
    if classes is None:
        raise BadValueError("y has no rows.")
    return replace(target, classes=classes)


def _column_labels(y: Any, values: Any) -> list[object]:
    if hasattr(y, "columns"):
        return list(y.columns)
    if values.ndim == 2:
        return [f"y[{i}]" for i in range(values.shape[1])]
    is_series = hasattr(y, "index") and isinstance(getattr(y, "name", None), str)
    return [y.name if is_series else "y"]


def _partition_classes(
    columns: Sequence[object], lazy: bool, number: int, partition: Any
) -> Classes | None:
    if not len(partition):
        return None
    table = host_values(partition).reshape(len(partition), len(columns))
    offset = RowOffset(partition=number if lazy else None)
    return [
        _distinct(label, column, offset) for label, column in zip(columns, table.T, strict=True)
    ]


def _distinct(label: object, column: NDArray[Any], offset: RowOffset) -> NDArray[Any]:
    # pandas finds them by hashing, which is faster than sorting.
    values = (
        pd.unique(column)
        if column.dtype.kind in "iuO" and column.dtype.isnative
        else np.unique(column)
    )
    if pd.isna(values).any():
        raise non_finite_error(
            label, "a missing value (NaN)", offset.describe_row(int(pd.isna(column).argmax()))
        )
    if values.dtype == object and not all(isinstance(value, str) for value in values):
        values = pd.Series(values).infer_objects().to_numpy()
    if values.dtype.kind == "f":
        as_numbers(column, [label], offset)
        if (fractions := values[values != np.round(values)]).size:
            raise BadValueError(
                f"Unknown label type: continuous. Column {quoted(label)} holds {fractions[0]}.",
                remedy="Give whole numbers or text as classes, or use a regressor.",
            )
    return _sorted_unique(label, values)


def _merge_classes(columns: Sequence[object], left: Classes, right: Classes) -> Classes:
    triples = zip(columns, left, right, strict=True)
    return [_sorted_unique(label, np.concatenate([a, b])) for label, a, b in triples]


def _sorted_unique(label: object, values: NDArray[Any]) -> NDArray[Any]:
    try:
        return np.unique(values)
    except TypeError as error:
        raise BadValueError(
            f"Unknown label type: column {quoted(label)} mixes kinds, such as text and numbers.",
            remedy="Make all its labels text.",
        ) from error


def _encode_labels(classes: NDArray[Any], column: NDArray[Any]) -> NDArray[np.int32]:
    """Return each label's index in `classes`, and refuse a label that the first pass missed."""
    if column.dtype == object:
        codes = pd.Index(classes, dtype=object).get_indexer(pd.Index(column, dtype=object))
        known = (codes >= 0).all()
    else:
        codes = np.searchsorted(classes, column)
        known = (classes.take(codes, mode="clip") == column).all()
    if not known:
        raise data_changed_error()
    return np.asarray(codes, np.int32)
