"""Takes queries to the blocks, and brings back only the best of each."""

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
from hive.ml.kernels.queries import Best, Metric, Queries, prepare
from hive.ml.partitions import Block, Output, Partitions, Place, Source

BATCH_VALUES = 2**24
SMALLEST_BATCH = 256


class Found(NamedTuple):
    """A row for each query, and a column for each of its neighbours."""

    keys: Array
    indices: Array
    targets: Array
    """Has a third dimension for the columns of y, of which there may be none."""


@dataclass(frozen=True)
class Question:
    metric: Metric
    count: int
    answer: Callable[[Found], Sequence[Array]]
    """Gives a NumPy array for each of `outputs`."""
    outputs: Sequence[Output]


class _SoFar:
    """The best rows that each thread has met, so that its next block starts with a tight bar.

    The final result is exact, and so does not depend on which blocks a thread has met.
    """

    def __init__(self) -> None:
        self._threads: dict[int, tuple[Best, set[int]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _SoFar, ()

    def before(self, block: Block, queries: int, count: int) -> Best:
        best, met = self._threads.get(threading.get_ident(), (None, set()))
        # Dask may run a task again, and no row may enter twice.
        if best is None or block.start in met:
            best, met = Best.none(block.xp, queries, count), set()
        self._threads[threading.get_ident()] = best, met | {block.start}
        return best


class _Batch(NamedTuple):
    queries: Queries | None
    """None if there are no rows."""
    so_far: _SoFar


def search(data: Partitions, source: Source | None, question: Question) -> list[Any]:
    """The outputs for the rows of `source`, or without one for each fitted row among the rest."""
    own_rows, source = source is None, source or data.source
    cut, places = data.cut if own_rows else source.cut(partial(_batch_count, data, question.count))
    starts = data.starts if own_rows else [None] * len(places)
    batch = partial(_batch, source.outline(), question.metric, data.source.dtype, data.rows)
    steps = (
        partial(_in_block, question.count + own_rows),
        partial(_merge, question.count + own_rows),
    )
    answers = [partial(_answer, question, start) for start in starts]
    results: list[Any]
    if source.lazy or (len(places) > 1 and _is_on_threads(data)):
        batches = [
            engine.Recipe(batch, *pair).later("queries")
            for pair in zip(places, cut.pieces, strict=True)
        ]
        pairs = zip(answers, data.map_reduce_later(*steps, batches), strict=True)
        results = [engine.later("answer", *pair) for pair in pairs]
        results = results if source.lazy else engine.compute(results)
    else:
        results = [
            answer(devices.to_host(data.map_reduce_on_device(*steps, batch(place, piece))))
            for answer, piece, place in zip(answers, cut.pieces, places, strict=True)
        ]
    return [
        source.assemble(output, cut, [result[at] for result in results])
        for at, output in enumerate(question.outputs)
    ]


def _is_on_threads(data: Partitions) -> bool:
    return not (engine.current_client() or data.source.uses_gpu_here())


def _batch_count(data: Partitions, count: int, rows: int) -> int:
    """As few as memory allows, since each costs a pass, unless that would leave cores idle."""
    for_memory = -(-rows * (data.source.width + 8 * count) // BATCH_VALUES)
    for_cores = -(-engine.threads() // len(data.starts)) if _is_on_threads(data) else 1
    return max(for_memory, min(for_cores, rows // SMALLEST_BATCH))


def _batch(
    source: Source, metric: Metric, dtype: np.dtype[Any], rows: int, place: Place, piece: Any
) -> _Batch:
    matrix = source.checked(piece, place)
    if not len(matrix):
        return _Batch(None, _SoFar())
    queries = prepare(matrix, metric, dtype)
    if not devices.on_gpu(matrix):
        with engine.one_blas_thread:
            queries = subspace.shorten_if_faster(queries, rows)
    return _Batch(queries, _SoFar())


def _in_block(count: int, block: Block, batch: _Batch) -> Found:
    xp, queries = block.xp, batch.queries
    best = batch.so_far.before(block, 0 if queries is None else len(queries.exact), count)
    if queries is not None:
        top_k(block.X, block.start, queries, best)
    rows = best.indices - block.start
    is_own = (rows >= 0) & (rows < len(block.X))
    if block.y is None:
        targets = xp.empty((*rows.shape, 0))
    else:
        targets = block.y.reshape(len(block.X), -1)[xp.where(is_own, rows, 0)]
    return Found(xp.where(is_own, best.keys, np.inf), best.indices.copy(), targets)


def _merge(count: int, left: Found, right: Found) -> Found:
    """The left has the earlier rows, so a stable sort lets those win ties."""
    xp = devices.namespace(left.keys)
    both = Found(*(xp.concatenate(pair, axis=1) for pair in zip(left, right, strict=True)))
    return _columns(both, xp.argsort(both.keys, axis=1, kind="stable")[:, :count])


def _columns(found: Found, chosen: Array) -> Found:
    queries = devices.namespace(chosen).arange(len(chosen))[:, None]
    return Found(*(part[queries, chosen] for part in found))


def _answer(question: Question, start: int | None, found: Found) -> Sequence[Array]:
    if not np.isfinite(found.keys).all():
        raise BadValueError("The data has values too large to square.", remedy="Scale it down.")
    if start is not None:
        is_itself = found.indices == start + np.arange(len(found.keys))[:, None]
        found = _columns(found, np.argsort(is_itself, axis=1, kind="stable")[:, :-1])
    pairs = zip(question.answer(found), question.outputs, strict=True)
    return [values.astype(output.dtype, copy=False) for values, output in pairs]
