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
    partitioning: Partitioning
    ndim: int
    columns: Sequence[object]
    """What messages call each column."""
    names: list[str] | None
    """Those of a data frame."""
    classes: Classes
    """The sorted labels of each column. Numbers have none."""

    @property
    def width(self) -> int:
        return len(self.columns)

    def without_data(self) -> "Target":
        """Without the data, to be sent to a worker."""
        return replace(self, partitioning=Partitioning([]))

    def encode(self, partition: Any, offset: RowOffset) -> NDArray[Any]:
        """As float64, or as positions in `classes`."""
        table = host_values(partition).reshape(len(partition), self.width)
        if self.classes:
            pairs = zip(self.classes, table.T, strict=True)
            table = np.stack([_encode_labels(*pair) for pair in pairs], axis=1)
        else:
            table = as_numbers(table, self.columns, offset)
        return table[:, 0] if self.ndim == 1 else table

    def decode(self, encoded: NDArray[Any]) -> NDArray[Any]:
        if not self.classes:
            return encoded
        pairs = zip(self.classes, encoded.reshape(len(encoded), -1).T, strict=True)
        return np.stack([classes[codes] for classes, codes in pairs], axis=1).reshape(encoded.shape)


def numeric_target(y: Any, *, multiple: bool = True) -> Target:
    """Unless there may be `multiple` columns, a table of one column counts as that column."""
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
    """Reads y once, to find its classes."""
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
        return [f"y[{at}]" for at in range(values.shape[1])]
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
    found = (
        pd.unique(column)
        if column.dtype.kind in "iuO" and column.dtype.isnative
        else np.unique(column)
    )
    if pd.isna(found).any():
        raise non_finite_error(
            label, "a missing value (NaN)", offset.describe_row(int(pd.isna(column).argmax()))
        )
    if found.dtype == object and not all(isinstance(value, str) for value in found):
        found = pd.Series(found).infer_objects().to_numpy()
    if found.dtype.kind == "f":
        as_numbers(column, [label], offset)
        if (fractions := found[found != np.round(found)]).size:
            raise BadValueError(
                f"Unknown label type: continuous. Column {quoted(label)} holds {fractions[0]}.",
                remedy="Give whole numbers or text as classes, or use a regressor.",
            )
    return _sorted_unique(label, found)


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
    """The classes were found in an earlier pass, which may have seen other rows."""
    if column.dtype == object:
        found = pd.Index(classes, dtype=object).get_indexer(pd.Index(column, dtype=object))
        known = (found >= 0).all()
    else:
        found = np.searchsorted(classes, column)
        known = (classes.take(found, mode="clip") == column).all()
    if not known:
        raise data_changed_error()
    return np.asarray(found, np.int32)
