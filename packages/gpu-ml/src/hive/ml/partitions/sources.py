"""One interface for every kind of X: in memory, a Dask array or a Dask data frame."""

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
from hive.ml.partitions.batches import Batch, BatchFunction, BatchResult, output_for, sorted_batch
from hive.ml.partitions.dask_graphs import ORDER_FREE
from hive.ml.partitions.outputs import OutputSpec, RowFunction
from hive.ml.partitions.partitioning import Partitioning, is_dask, offsets_of, partitioning_of
from hive.ml.partitions.validation import (
    RowOffset,
    as_matrix,
    find_non_finite,
    quoted,
    working_dtype,
)

BLOCK_VALUES = 2**21
GPU_BLOCK_VALUES = 2**27
# So that a few blocks still divide evenly among a few cores.
BLOCKS_MULTIPLE = 4
MIN_ROWS_PER_COLUMN = 8


class Source(ABC):
    """An input X whose shape and column types are validated. Its values are checked when read."""

    lazy = True

    def __init__(self, data: Any, device: str) -> None:
        if data.ndim != 2:
            raise BadValueError(
                f"X must have two dimensions, and has {data.ndim}.",
                remedy="Reshape your data to one row for each sample.",
            )
        self._data, self.device = data, device
        self._partitioning = partitioning_of(data) if self.lazy else Partitioning([])
        is_frame = hasattr(data, "columns")
        self.labels = list(data.columns) if is_frame else range(data.shape[1])
        if not self.labels:
            raise BadValueError("X has no columns.")
        self.width = len(self.labels)
        self.names = _feature_names(self.labels) if is_frame else None
        dtypes = list(data.dtypes) if is_frame else [data.dtype]
        self.dtype = working_dtype(dtypes, self.labels[: len(dtypes)])

    def column_label(self, i: int) -> str:
        """Return a column's name or number as an error message shows it."""
        return quoted(self.labels[i])

    def without_data(self) -> Self:
        """Return a copy without the data, which is small enough to send to a worker."""
        stripped = copy.copy(self)
        stripped._data, stripped._partitioning = None, Partitioning([])
        return stripped

    def in_float32(self) -> Self:
        """Return a copy whose rows are read as float32."""
        single = copy.copy(self)
        single.dtype = np.dtype(np.float32)
        return single

    def partitioning(self, count: Callable[[int], int] | None = None) -> Partitioning:
        """Return the partitions in order, some of which may be empty.

        For data in memory, `count` maps the number of rows to the number of partitions.
        """
        return self._partitioning

    def to_matrix(self, partition: Any, offset: RowOffset) -> Array:
        """Convert a partition to a matrix, and refuse any value that is not finite."""
        matrix = as_matrix(partition, self.dtype, offset)
        if error := find_non_finite(matrix, self.labels, offset):
            raise error
        return matrix

    def concatenate(self, parts: Sequence[Array]) -> Array:
        """Join the partitions' results into one array, on the same device as the input."""
        whole = parts[0] if len(parts) == 1 else devices.namespace(parts[0]).concatenate(parts)
        return devices.to_device(whole, devices.namespace(self._data))

    def uses_gpu_here(self) -> bool:
        """Return whether the work runs on this process's GPU, and not on a client or the CPU."""
        return not engine.current_client() and devices.namespace_for(self.device) is not np

    @abstractmethod
    def map_rows(self, function: RowFunction) -> Any:
        """Apply a function to every row.

        Lazy data gives a lazy result of its own kind, CuPy gives CuPy, and anything else gives
        NumPy.
        """

    def _apply(self, function: RowFunction, partition: Any, offset: RowOffset) -> Array:
        with engine.one_blas_thread:
            return function(self.to_matrix(partition, offset), devices.namespace_for(self.device))


class _InMemorySource(Source):
    lazy = False

    def partitioning(self, count: Callable[[int], int] | None = None) -> Partitioning:
        rows, length = getattr(self._data, "iloc", self._data), len(self._data)
        partitions = max(min((count or self._block_count)(length), length), 1)
        spans = pairwise(length * i // partitions for i in range(partitions + 1))
        return Partitioning([rows[start:stop] for start, stop in spans])

    def map_rows(self, function: RowFunction) -> Any:
        partitioning = self.partitioning()
        partitions = engine.Partitions(
            [engine.PartitionRecipe.of(partition) for partition in partitioning.partitions]
        )
        job = engine.MapReduceJob(
            partial(self.without_data()._apply_as_list, function, offsets_of(partitioning)),
            operator.add,
        )
        return self.concatenate(partitions.map_reduce(job, serial=self.uses_gpu_here()))

    def _apply_as_list(
        self, function: RowFunction, offsets: Sequence[RowOffset], number: int, partition: Any
    ) -> list[Array]:
        return [self._apply(function, partition, offsets[number])]

    def _block_count(self, rows: int) -> int:
        """Return the number of blocks, which fixes the order of sums and so ignores the workers."""
        most = GPU_BLOCK_VALUES if self.uses_gpu_here() else BLOCK_VALUES
        count = -(-rows * self.width // most)
        if count <= 1:
            return 1
        # A block's statistics grow with the square of its width, so wide blocks should be tall.
        count = min(count, max(rows // (MIN_ROWS_PER_COLUMN * self.width), count // 8, 1))
        return count + -count % BLOCKS_MULTIPLE


class LazySource(Source):
    """An input that is a Dask array or data frame."""

    @abstractmethod
    def map_batches(
        self,
        batch_function: BatchFunction,
        outputs: Sequence[OutputSpec],
        starts: Sequence[int] | None,
    ) -> list[Any]:
        """Return a lazy result of this data's kind for each of the batch results' `outputs`.

        If `starts` has the number of each block's first row, the batches' rows are numbered.
        """

    def _batch_results(
        self, batch_function: BatchFunction, partitions: Sequence[Any], starts: Sequence[Any] | None
    ) -> Sequence[Any]:
        pairs = enumerate(zip(partitions, starts or [None] * len(partitions), strict=True))
        batches = [
            engine.delayed_task("batch", partial(self._batch, RowOffset(partition=number)), *pair)
            for number, pair in pairs
        ]
        return batch_function(batches)

    def _batch(self, offset: RowOffset, partition: Any, start: int | None) -> Batch:
        return sorted_batch(self.to_matrix(partition, offset), start)

    def _output(self, number: int, partition: Any, result: BatchResult) -> Array:
        matrix = as_matrix(partition, self.dtype, RowOffset())
        return devices.to_device(output_for(matrix, result, number), devices.namespace(matrix))


class _DaskArraySource(LazySource):
    def __init__(self, data: Any, device: str) -> None:
        if data.ndim == 2 and np.isnan(data.shape[1]):
            data = data.copy().compute_chunk_sizes()
        super().__init__(data.rechunk({1: -1}) if data.ndim == 2 else data, device)

    def map_rows(self, function: RowFunction) -> Any:
        empty = function.output(self.dtype).empty(devices.namespace(self._data._meta))
        return self._data.map_blocks(
            _LazyTask(self.without_data(), function).on_array_block,
            chunks=(self._data.chunks[0], *empty.shape[1:]),
            drop_axis=1 if empty.ndim == 1 else (),
            meta=empty,
        )

    def map_batches(
        self,
        batch_function: BatchFunction,
        outputs: Sequence[OutputSpec],
        starts: Sequence[int] | None,
    ) -> list[Any]:
        stripped = self.without_data()
        partitions = self._data.to_delayed(optimize_graph=False).ravel()
        results = [
            engine.delayed_task(ORDER_FREE, BatchResult._make, result)
            for result in stripped._batch_results(batch_function, partitions, starts)
        ]
        arrays = []
        for number, output in enumerate(outputs):
            take = partial(stripped._output, number)
            parts = [
                engine.delayed_task("rows", take, *pair)
                for pair in zip(partitions, results, strict=True)
            ]
            arrays.append(self._assemble(output, parts))
        return arrays

    def _assemble(self, output: OutputSpec, parts: Sequence[Any]) -> Any:
        empty, da = output.empty(devices.namespace(self._data._meta)), sys.modules["dask.array"]
        pairs = zip(parts, self._data.chunks[0], strict=True)
        blocks = [da.from_delayed(part, (n, *empty.shape[1:]), meta=empty) for part, n in pairs]
        return da.concatenate(blocks, allow_unknown_chunksizes=True)


class _DaskFrameSource(LazySource):
    def map_rows(self, function: RowFunction) -> Any:
        task = _LazyTask(self.without_data(), function).on_frame_partition
        return self._map_partitions(task, function.output(self.dtype))

    def map_batches(
        self,
        batch_function: BatchFunction,
        outputs: Sequence[OutputSpec],
        starts: Sequence[int] | None,
    ) -> list[Any]:
        from hive.ml.partitions import dask_expressions

        stripped, frames = self.without_data(), [self._data]
        if starts is not None:
            # The optimiser may partition the frame differently than for the fit, so count again.
            frames.append(self._data.map_partitions(_length, meta=(None, np.int64)).cumsum())
        results = dask_expressions.with_tasks(
            partial(stripped._batch_results_by_end, batch_function), *frames
        )
        return [
            self._map_partitions(partial(stripped._pandas_output, output, number), output, results)
            for number, output in enumerate(outputs)
        ]

    def _batch_results_by_end(
        self, batch_function: BatchFunction, partitions: Sequence[Any], ends: Sequence[Any] = ()
    ) -> Sequence[Any]:
        starts = [
            engine.delayed_task("start", _start, *pair)
            for pair in zip(partitions, ends, strict=False)
        ]
        return self._batch_results(batch_function, partitions, starts)

    def _pandas_output(
        self, output: OutputSpec, number: int, partition: Any, result: BatchResult, *_pins: None
    ) -> Any:
        return output.to_pandas(self._output(number, partition, result), partition.index)

    def _map_partitions(self, function: Callable[..., Any], output: OutputSpec, *more: Any) -> Any:
        from hive.ml.partitions import dask_expressions

        pins = dask_expressions.column_pins(self._data)
        return self._data.map_partitions(function, *more, *pins, meta=self._meta(output))

    def _meta(self, output: OutputSpec) -> Any:
        return output.to_pandas(output.empty(), self._data._meta.index[:0])


class _LazyTask:
    """The callables that the tasks of a lazy `map_rows` result run."""

    def __init__(self, source: Source, function: RowFunction) -> None:
        self._source, self._function = source, function

    def on_array_block(self, partition: Any, block_id: tuple[int, ...] = (0,)) -> Array:
        return self._source._apply(self._function, partition, RowOffset(partition=block_id[0]))

    def on_frame_partition(self, partition: Any, *_pins: None, partition_info: Any = None) -> Any:
        values = self.on_array_block(partition, (partition_info["number"],))
        return self._function.output(self._source.dtype).to_pandas(values, partition.index)


def as_source(X: Any, *, columns: Sequence[str] | None = None, device: str = "auto") -> Source:
    """Validate X and wrap it as a source. If X has named columns, `columns` selects from them."""
    if isinstance(X, pd.DataFrame):
        return _InMemorySource(_select_columns(X, columns), device)
    if is_dask(X, "dataframe", "DataFrame"):
        return _DaskFrameSource(_select_columns(X, columns), device)
    if is_dask(X, "dataframe", "Series"):
        return _DaskArraySource(X.values, device)
    if is_dask(X, "array", "Array"):
        return _DaskArraySource(X, device)
    if devices.on_gpu(X):
        return _InMemorySource(X, device)
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.result_type(X, np.float32)), np.nan)
    if issparse(X):
        raise BadValueError("X is sparse, and only dense data works.", remedy="Use X.toarray().")
    with as_bad_value():
        array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    return _InMemorySource(array, device)


def _feature_names(labels: Sequence[object]) -> list[str] | None:
    """Return the feature names, or None unless every label is a string, as in scikit-learn."""
    names = [str(label) for label in labels if isinstance(label, str)]
    if len(names) < len(labels):
        return None
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise BadValueError(f"X has {count} columns named '{name}'.", remedy="Rename them.")
    return names


def _select_columns(frame: Any, columns: Sequence[str] | None) -> Any:
    names = [label for label in frame.columns if isinstance(label, str)]
    if columns is None or not names:
        return frame
    if missing := [name for name in columns if name not in frame.columns]:
        raise BadValueError(
            f"X has no column '{missing[0]}', which the model was fitted on.",
            remedy=did_you_mean(missing[0], set(names) - set(columns)),
        )
    return frame[list(columns)]


def _length(partition: Any) -> "pd.Series[int]":
    return pd.Series([len(partition)])


def _start(partition: Any, end: "pd.Series[int]") -> int:
    return int(end.iloc[0]) - len(partition)
