"""Sends batches of queries to the blocks, and brings back only each query's best matches."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hive.ml import devices, engine
from hive.ml.arrays import Array
from hive.ml.errors import BadValueError
from hive.ml.kernels import subspace
from hive.ml.kernels.distances import top_k
from hive.ml.kernels.queries import Metric, Queries, TopK, prepare_queries
from hive.ml.partitions import (
    Batch,
    BatchResult,
    Block,
    BlockDataset,
    LazySource,
    OutputSpec,
    RowOffset,
    Source,
    check_same_rows,
    offsets_of,
)

BATCH_VALUES = 2**24
MIN_BATCH_ROWS = 256


class Matches(NamedTuple):
    """The neighbours found, with a row for each query and a column for each neighbour."""

    keys: Array
    indices: Array
    targets: Array
    """The neighbours' targets, with a third dimension for the columns of y, which may be empty."""


@dataclass(frozen=True)
class SearchSpec:
    """What to search for, and how to turn the matches into results."""

    metric: Metric
    count: int
    finalize: Callable[[Matches], Sequence[Array]]
    """Returns a NumPy array for each of `outputs`."""
    outputs: Sequence[OutputSpec]


class _ThreadTopK:
    """Each thread's best rows so far, so that its next block starts with a tight threshold.

    The final result is exact, so it does not depend on which blocks a thread has seen.
    """

    def __init__(self) -> None:
        self._threads: dict[int, tuple[TopK, set[int]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _ThreadTopK, ()

    def for_block(self, block: Block, queries: int, count: int) -> TopK:
        best, seen = self._threads.get(threading.get_ident(), (None, set()))
        # Dask may run a task again, and no row may enter twice.
        if best is None or block.start in seen:
            best, seen = TopK.empty(block.xp, queries, count), set()
        self._threads[threading.get_ident()] = best, seen | {block.start}
        return best


class _PreparedBatch(NamedTuple):
    queries: Queries | None
    """The prepared queries, or None if the batch has no rows."""
    thread_top_k: _ThreadTopK
    numbers: Array | None
    checksum: int


class _PartialResult(NamedTuple):
    """The matches from some blocks, with the row numbers and checksum of their batch."""

    matches: Matches
    numbers: Array | None
    checksum: int


def search(data: BlockDataset, source: Source | None, spec: SearchSpec) -> list[Any]:
    """Search `data` for the rows of `source`, and return the outputs of `spec`.

    If `source` is None, each fitted row is searched for among the other fitted rows.
    """
    is_self_search, source = source is None, source or data.source
    prepare = partial(_prepare_batch, spec.metric, data.source.dtype, data.rows)
    count = spec.count + is_self_search
    steps = partial(_search_block, count), partial(_merge, count)
    if isinstance(source, LazySource):
        batch_function = partial(_delayed_results, spec, prepare, data.delayed_passes(*steps))
        return source.map_batches(
            batch_function, spec.outputs, data.starts if is_self_search else None
        )
    partitioning = source.partitioning(partial(_batch_count, data, spec.count))
    pairs = zip(offsets_of(partitioning), partitioning.partitions, strict=True)
    batches = [partial(_make_batch, source.without_data(), is_self_search, *pair) for pair in pairs]
    if len(batches) > 1 and _is_on_threads(data):
        tasks = [engine.delayed_task("batch", batch) for batch in batches]
        results = engine.compute(
            _delayed_results(spec, prepare, data.delayed_passes(*steps), tasks)
        )
    else:
        partial_results = (data.map_reduce_on_device(*steps, prepare(batch())) for batch in batches)
        results = [_finalize(spec, devices.to_host(result)) for result in partial_results]
    return [
        source.concatenate(parts)
        for parts in zip(*(result.outputs for result in results), strict=True)
    ]


def _delayed_results(
    spec: SearchSpec,
    prepare: Callable[[Batch], _PreparedBatch],
    passes: Callable[[Sequence[Any]], list[Any]],
    batches: Sequence[Any],
) -> list[Any]:
    partial_results = passes([engine.delayed_task("queries", prepare, batch) for batch in batches])
    return [
        engine.delayed_task("answer", partial(_finalize, spec), result)
        for result in partial_results
    ]


def _is_on_threads(data: BlockDataset) -> bool:
    return not (engine.current_client() or data.source.uses_gpu_here())


def _batch_count(data: BlockDataset, count: int, rows: int) -> int:
    """Return the number of batches: as few as memory allows, but enough to use every core.

    Each batch costs a pass over the fitted rows.
    """
    for_memory = -(-rows * (data.source.width + 8 * count) // BATCH_VALUES)
    for_cores = -(-engine.thread_count() // len(data.starts)) if _is_on_threads(data) else 1
    return max(for_memory, min(for_cores, rows // MIN_BATCH_ROWS))


def _make_batch(source: Source, numbered: bool, offset: RowOffset, partition: Any) -> Batch:
    numbers = offset.start + np.arange(len(partition)) if numbered else None
    return Batch(source.to_matrix(partition, offset), numbers)


def _prepare_batch(metric: Metric, dtype: np.dtype[Any], rows: int, batch: Batch) -> _PreparedBatch:
    queries = prepare_queries(batch.rows, metric, dtype) if len(batch.rows) else None
    if queries is not None and not devices.on_gpu(batch.rows):
        with engine.one_blas_thread:
            queries = subspace.project_if_faster(queries, rows)
    return _PreparedBatch(queries, _ThreadTopK(), batch.numbers, batch.checksum)


def _search_block(count: int, block: Block, batch: _PreparedBatch) -> _PartialResult:
    xp, queries = block.xp, batch.queries
    best = batch.thread_top_k.for_block(block, 0 if queries is None else len(queries.exact), count)
    if queries is not None:
        top_k(block.X, block.start, queries, best)
    rows = best.indices - block.start
    in_block = (rows >= 0) & (rows < len(block.X))
    if block.y is None:
        targets = xp.empty((*rows.shape, 0))
    else:
        targets = block.y.reshape(len(block.X), -1)[xp.where(in_block, rows, 0)]
    matches = Matches(xp.where(in_block, best.keys, np.inf), best.indices.copy(), targets)
    return _PartialResult(matches, batch.numbers, batch.checksum)


def _merge(count: int, left: _PartialResult, right: _PartialResult) -> _PartialResult:
    """Merge two results. The left has the earlier rows, so a stable sort lets those win ties."""
    check_same_rows(left.checksum, right.checksum)
    xp, pairs = devices.namespace(left.matches.keys), zip(left.matches, right.matches, strict=True)
    both = Matches(*(xp.concatenate(pair, axis=1) for pair in pairs))
    return left._replace(
        matches=_take_columns(both, xp.argsort(both.keys, axis=1, kind="stable")[:, :count])
    )


def _take_columns(matches: Matches, chosen: Array) -> Matches:
    queries = devices.namespace(chosen).arange(len(chosen))[:, None]
    return Matches(*(part[queries, chosen] for part in matches))


def _finalize(spec: SearchSpec, result: _PartialResult) -> BatchResult:
    matches = result.matches
    if not np.isfinite(matches.keys).all():
        raise BadValueError("The data has values too large to square.", remedy="Scale it down.")
    if result.numbers is not None:
        is_itself = matches.indices == result.numbers[:, None]
        matches = _take_columns(matches, np.argsort(is_itself, axis=1, kind="stable")[:, :-1])
    pairs = zip(spec.finalize(matches), spec.outputs, strict=True)
    outputs = [values.astype(output.dtype, copy=False) for values, output in pairs]
    return BatchResult(result.checksum, outputs)
