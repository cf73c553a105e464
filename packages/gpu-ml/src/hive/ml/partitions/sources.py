"""One face for each kind of input: in memory, a Dask array, or a Dask data frame."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import Delayed, delayed
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array

from hive.core import did_you_mean
from hive.ml import engine
from hive.ml.arrays import Floats
from hive.ml.errors import BadValueError, as_bad_value
from hive.ml.partitions.values import Place, as_matrix, working_dtype

BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class RowFunction:
    """Gives one value for each row, or one for each of `columns`."""

    apply: Callable[[Floats], NDArray[Any]]
    dtype: DTypeLike
    columns: Sequence[str] | None = None

    def __call__(self, X: Floats) -> NDArray[Any]:
        return self.apply(X).astype(self.dtype, copy=False)

    def empty(self) -> NDArray[Any]:
        return np.empty((0,) if self.columns is None else (0, len(self.columns)), self.dtype)


class Source(ABC):
    """A table whose shape and column types are checked. Its values are checked as they are read."""

    lazy = True

    def __init__(self, data: Any) -> None:
        self._data = data
        is_frame = hasattr(data, "columns")
        labels = list(data.columns) if is_frame else range(data.shape[1])
        if not labels:
            raise BadValueError("X has no columns.")
        self.width = len(labels)
        self.names = _names(labels) if is_frame else None
        self.dtype = (
            working_dtype(list(data.dtypes), labels)
            if is_frame
            else working_dtype([data.dtype], [0])
        )

    def matrices(self) -> list[Delayed]:
        """Blocks of rows in order, some perhaps empty."""
        convert = delayed(as_matrix)
        return [convert(piece, self.dtype, engine.constant(at)) for piece, at in self._pieces()]

    @abstractmethod
    def map_rows(self, function: RowFunction) -> Any:
        """Lazy data gives a lazy result of its own kind, and other data a NumPy array."""

    def _pieces(self) -> list[tuple[Delayed, Place]]:
        pieces = self._data.to_delayed()
        pieces = pieces.ravel() if isinstance(pieces, np.ndarray) else pieces
        return [(piece, Place(partition=number)) for number, piece in enumerate(pieces)]


class _InMemory(Source):
    lazy = False

    def map_rows(self, function: RowFunction) -> Any:
        return np.concatenate(engine.gather(function, self.matrices()))

    def _pieces(self) -> list[tuple[Delayed, Place]]:
        rows = getattr(self._data, "iloc", self._data)
        height = max(BLOCK_VALUES // self.width, 1)
        starts = range(0, max(len(self._data), 1), height)
        return [(engine.constant(rows[at : at + height]), Place(start=at)) for at in starts]


class _DaskArray(Source):
    def __init__(self, data: Any) -> None:
        if data.ndim != 2:
            raise BadValueError(
                f"X must have two dimensions, and has {data.ndim}.",
                remedy="Reshape your data to one row for each sample.",
            )
        if np.isnan(data.shape[1]):
            data = data.copy().compute_chunk_sizes()
        super().__init__(data.rechunk({1: -1}))

    def map_rows(self, function: RowFunction) -> Any:
        empty = function.empty()
        return self._data.map_blocks(
            partial(_on_array_block, function, self.dtype),
            chunks=(self._data.chunks[0], *empty.shape[1:]),
            drop_axis=1 if empty.ndim == 1 else (),
            meta=empty,
        )


class _DaskFrame(Source):
    def map_rows(self, function: RowFunction) -> Any:
        return self._data.map_partitions(
            partial(_on_frame_partition, function, self.dtype),
            meta=_framed(function, function.empty(), self._data._meta.index),
        )


def source_of(X: Any, *, columns: Sequence[str] | None = None) -> Source:
    """If X has named columns, `columns` picks and orders them."""
    if isinstance(X, pd.DataFrame):
        return _InMemory(_picked(X, columns))
    if is_dask(X, "dataframe", "DataFrame"):
        return _DaskFrame(_picked(X, columns))
    if is_dask(X, "dataframe", "Series"):
        return _DaskArray(X.values)
    if is_dask(X, "array", "Array"):
        return _DaskArray(X)
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.result_type(X, np.float32)), np.nan)
    if issparse(X):
        raise BadValueError("X is sparse, and only dense data works.", remedy="Use X.toarray().")
    with as_bad_value():
        return _InMemory(check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0))


def is_dask(data: object, module: str, kind: str) -> bool:
    """Without the slow import: no such object can exist until someone else has done it."""
    imported = sys.modules.get(f"dask.{module}")
    return imported is not None and isinstance(data, getattr(imported, kind))


def _names(labels: Sequence[object]) -> list[str] | None:
    """As in scikit-learn, columns have names only if every label is a string."""
    names = [str(label) for label in labels if isinstance(label, str)]
    if len(names) < len(labels):
        return None
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise BadValueError(f"X has {count} columns named '{name}'.", remedy="Rename them.")
    return names


def _picked(frame: Any, columns: Sequence[str] | None) -> Any:
    names = [label for label in frame.columns if isinstance(label, str)]
    if columns is None or not names:
        return frame
    if missing := [name for name in columns if name not in frame.columns]:
        raise BadValueError(
            f"X has no column '{missing[0]}', which the model was fitted on.",
            remedy=did_you_mean(missing[0], set(names) - set(columns)),
        )
    return frame[list(columns)]


def _on_array_block(
    function: RowFunction, dtype: np.dtype[Any], piece: Any, block_id: tuple[int, ...] = (0,)
) -> NDArray[Any]:
    matrix = as_matrix(piece, dtype, Place(partition=block_id[0]))
    return engine.run_task(function, matrix)


def _on_frame_partition(
    function: RowFunction, dtype: np.dtype[Any], piece: Any, partition_info: Any = None
) -> Any:
    values = _on_array_block(function, dtype, piece, (partition_info["number"],))
    return _framed(function, values, piece.index)


def _framed(function: RowFunction, values: NDArray[Any], index: Any) -> Any:
    if function.columns is None:
        return pd.Series(values, index=index)
    return pd.DataFrame(values, index=index, columns=list(function.columns))
