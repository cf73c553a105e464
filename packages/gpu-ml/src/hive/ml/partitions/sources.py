"""One face for each kind of input: in memory, a Dask array, or a Dask data frame."""

import copy
import operator
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import check_array

from hive.core import did_you_mean
from hive.ml import devices, engine
from hive.ml.arrays import Array
from hive.ml.errors import BadValueError, as_bad_value
from hive.ml.partitions.batches import Answer, Answering, Batch, output_for, sorted_batch
from hive.ml.partitions.dask_graphs import ORDER_FREE
from hive.ml.partitions.outputs import Output, RowFunction
from hive.ml.partitions.partitioning import Cut, cut_of, is_dask, places_of
from hive.ml.partitions.validation import Place, as_matrix, find_gap, quoted, working_dtype

BLOCK_VALUES = 2**21
GPU_BLOCK_VALUES = 2**27
# So that a few blocks still divide evenly among a few cores.
BLOCKS_MULTIPLE = 4
TALLNESS = 8


class Source(ABC):
    """A table whose shape and column types are checked. Its values are checked as they are read."""

    lazy = True

    def __init__(self, data: Any, device: str) -> None:
        if data.ndim != 2:
            raise BadValueError(
                f"X must have two dimensions, and has {data.ndim}.",
                remedy="Reshape your data to one row for each sample.",
            )
        self._data, self.device = data, device
        self._cut = cut_of(data) if self.lazy else Cut([])
        is_frame = hasattr(data, "columns")
        self.labels = list(data.columns) if is_frame else range(data.shape[1])
        if not self.labels:
            raise BadValueError("X has no columns.")
        self.width = len(self.labels)
        self.names = _names(self.labels) if is_frame else None
        dtypes = list(data.dtypes) if is_frame else [data.dtype]
        self.dtype = working_dtype(dtypes, self.labels[: len(dtypes)])

    def column(self, at: int) -> str:
        """As a message names it."""
        return quoted(self.labels[at])

    def outline(self) -> Self:
        """Without the data, to be sent to a worker."""
        outline = copy.copy(self)
        outline._data, outline._cut = None, Cut([])
        return outline

    def in_float32(self) -> Self:
        single = copy.copy(self)
        single.dtype = np.dtype(np.float32)
        return single

    def cut(self, count: Callable[[int], int] | None = None) -> Cut:
        """Pieces in order, some perhaps empty. `count` says how many to make of rows in memory."""
        return self._cut

    def checked(self, piece: Any, place: Place) -> Array:
        matrix = as_matrix(piece, self.dtype, place)
        if error := find_gap(matrix, self.labels, place):
            raise error
        return matrix

    def joined(self, parts: Sequence[Array]) -> Array:
        """One array, on the device of the data in memory."""
        whole = parts[0] if len(parts) == 1 else devices.namespace(parts[0]).concatenate(parts)
        return devices.to_device(whole, devices.namespace(self._data))

    def uses_gpu_here(self) -> bool:
        return not engine.current_client() and devices.namespace_for(self.device) is not np

    @abstractmethod
    def map_rows(self, function: RowFunction) -> Any:
        """Lazy data gives a lazy result of its own kind, CuPy gives CuPy, and the rest NumPy."""

    def _apply(self, function: RowFunction, piece: Any, place: Place) -> Array:
        with engine.one_blas_thread:
            return function(self.checked(piece, place), devices.namespace_for(self.device))


class _InMemory(Source):
    lazy = False

    def cut(self, count: Callable[[int], int] | None = None) -> Cut:
        rows, length = getattr(self._data, "iloc", self._data), len(self._data)
        pieces = max(min((count or self._block_count)(length), length), 1)
        spans = pairwise(length * at // pieces for at in range(pieces + 1))
        return Cut([rows[start:stop] for start, stop in spans])

    def map_rows(self, function: RowFunction) -> Any:
        cut = self.cut()
        pieces = engine.Pieces([engine.Recipe.of(piece) for piece in cut.pieces])
        job = engine.Job(partial(self.outline()._listed, function, places_of(cut)), operator.add)
        return self.joined(pieces.map_reduce(job, serial=self.uses_gpu_here()))

    def _listed(
        self, function: RowFunction, places: Sequence[Place], number: int, piece: Any
    ) -> list[Array]:
        return [self._apply(function, piece, places[number])]

    def _block_count(self, rows: int) -> int:
        """It fixes the order of sums, and so must not depend on the number of workers."""
        most = GPU_BLOCK_VALUES if self.uses_gpu_here() else BLOCK_VALUES
        count = -(-rows * self.width // most)
        if count <= 1:
            return 1
        # A block's statistics grow with the square of its width, so wide blocks should be tall.
        count = min(count, max(rows // (TALLNESS * self.width), count // 8, 1))
        return count + -count % BLOCKS_MULTIPLE


class LazySource(Source):
    @abstractmethod
    def map_batches(
        self, answering: Answering, outputs: Sequence[Output], starts: Sequence[int] | None
    ) -> list[Any]:
        """Return a lazy result of this data's kind for each of the answers' `outputs`.

        If `starts` has the number of each block's first row, the batches' rows are numbered.
        """

    def _answers(
        self, answering: Answering, pieces: Sequence[Any], starts: Sequence[Any] | None
    ) -> Sequence[Any]:
        pairs = enumerate(zip(pieces, starts or [None] * len(pieces), strict=True))
        batches = [
            engine.later("batch", partial(self._batch, Place(partition=number)), *pair)
            for number, pair in pairs
        ]
        return answering(batches)

    def _batch(self, place: Place, piece: Any, start: int | None) -> Batch:
        return sorted_batch(self.checked(piece, place), start)

    def _output(self, number: int, piece: Any, answer: Answer) -> Array:
        matrix = as_matrix(piece, self.dtype, Place())
        return devices.to_device(output_for(matrix, answer, number), devices.namespace(matrix))


class _DaskArray(LazySource):
    def __init__(self, data: Any, device: str) -> None:
        if data.ndim == 2 and np.isnan(data.shape[1]):
            data = data.copy().compute_chunk_sizes()
        super().__init__(data.rechunk({1: -1}) if data.ndim == 2 else data, device)

    def map_rows(self, function: RowFunction) -> Any:
        empty = function.output(self.dtype).empty(devices.namespace(self._data._meta))
        return self._data.map_blocks(
            _LazyTask(self.outline(), function).on_array_block,
            chunks=(self._data.chunks[0], *empty.shape[1:]),
            drop_axis=1 if empty.ndim == 1 else (),
            meta=empty,
        )

    def map_batches(
        self, answering: Answering, outputs: Sequence[Output], starts: Sequence[int] | None
    ) -> list[Any]:
        outline, pieces = self.outline(), self._data.to_delayed(optimize_graph=False).ravel()
        answers = [
            engine.later(ORDER_FREE, Answer._make, answer)
            for answer in outline._answers(answering, pieces, starts)
        ]
        results = []
        for number, output in enumerate(outputs):
            take = partial(outline._output, number)
            parts = [
                engine.later("rows", take, *pair) for pair in zip(pieces, answers, strict=True)
            ]
            results.append(self._assemble(output, parts))
        return results

    def _assemble(self, output: Output, parts: Sequence[Any]) -> Any:
        empty, da = output.empty(devices.namespace(self._data._meta)), sys.modules["dask.array"]
        pairs = zip(parts, self._data.chunks[0], strict=True)
        blocks = [da.from_delayed(part, (n, *empty.shape[1:]), meta=empty) for part, n in pairs]
        return da.concatenate(blocks, allow_unknown_chunksizes=True)


class _DaskFrame(LazySource):
    def map_rows(self, function: RowFunction) -> Any:
        task = _LazyTask(self.outline(), function).on_frame_partition
        return self._map_partitions(task, function.output(self.dtype))

    def map_batches(
        self, answering: Answering, outputs: Sequence[Output], starts: Sequence[int] | None
    ) -> list[Any]:
        from hive.ml.partitions import dask_expressions

        outline, frames = self.outline(), [self._data]
        if starts is not None:
            # The optimiser may cut the frame otherwise than for the fit, so Dask counts again.
            frames.append(self._data.map_partitions(_length, meta=(None, np.int64)).cumsum())
        answers = dask_expressions.with_tasks(partial(outline._answers_by_end, answering), *frames)
        return [
            self._map_partitions(partial(outline._framed_output, output, number), output, answers)
            for number, output in enumerate(outputs)
        ]

    def _answers_by_end(
        self, answering: Answering, pieces: Sequence[Any], ends: Sequence[Any] = ()
    ) -> Sequence[Any]:
        starts = [engine.later("start", _start, *pair) for pair in zip(pieces, ends, strict=False)]
        return self._answers(answering, pieces, starts)

    def _framed_output(
        self, output: Output, number: int, piece: Any, answer: Answer, *_pins: None
    ) -> Any:
        return output.framed(self._output(number, piece, answer), piece.index)

    def _map_partitions(self, function: Callable[..., Any], output: Output, *more: Any) -> Any:
        from hive.ml.partitions import dask_expressions

        pins = dask_expressions.column_pins(self._data)
        return self._data.map_partitions(function, *more, *pins, meta=self._meta(output))

    def _meta(self, output: Output) -> Any:
        return output.framed(output.empty(), self._data._meta.index[:0])


class _LazyTask:
    """What a lazy result's tasks run."""

    def __init__(self, source: Source, function: RowFunction) -> None:
        self._source, self._function = source, function

    def on_array_block(self, piece: Any, block_id: tuple[int, ...] = (0,)) -> Array:
        return self._source._apply(self._function, piece, Place(partition=block_id[0]))

    def on_frame_partition(self, piece: Any, *_pins: None, partition_info: Any = None) -> Any:
        values = self.on_array_block(piece, (partition_info["number"],))
        return self._function.output(self._source.dtype).framed(values, piece.index)


def source_of(X: Any, *, columns: Sequence[str] | None = None, device: str = "auto") -> Source:
    """If X has named columns, `columns` picks and orders them."""
    if isinstance(X, pd.DataFrame):
        return _InMemory(_picked(X, columns), device)
    if is_dask(X, "dataframe", "DataFrame"):
        return _DaskFrame(_picked(X, columns), device)
    if is_dask(X, "dataframe", "Series"):
        return _DaskArray(X.values, device)
    if is_dask(X, "array", "Array"):
        return _DaskArray(X, device)
    if devices.on_gpu(X):
        return _InMemory(X, device)
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.result_type(X, np.float32)), np.nan)
    if issparse(X):
        raise BadValueError("X is sparse, and only dense data works.", remedy="Use X.toarray().")
    with as_bad_value():
        array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    return _InMemory(array, device)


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


def _length(piece: Any) -> "pd.Series[int]":
    return pd.Series([len(piece)])


def _start(piece: Any, end: "pd.Series[int]") -> int:
    return int(end.iloc[0]) - len(piece)
