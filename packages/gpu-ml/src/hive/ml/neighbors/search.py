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
from hive.ml.partitions import (
    Answer,
    Batch,
    Block,
    LazySource,
    Output,
    Partitions,
    Place,
    Source,
    check_same,
    places_of,
)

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


class _Prepared(NamedTuple):
    queries: Queries | None
    """None if there are no rows."""
    so_far: _SoFar
    numbers: Array | None
    checksum: int


class _Reply(NamedTuple):
    """What was found, with the numbers and the checksum of the batch that it was found for."""

    found: Found
    numbers: Array | None
    checksum: int


def search(data: Partitions, source: Source | None, question: Question) -> list[Any]:
    """The outputs for the rows of `source`, or without one for each fitted row among the rest."""
    own_rows, source = source is None, source or data.source
    prepared = partial(_prepared, question.metric, data.source.dtype, data.rows)
    count = question.count + own_rows
    steps = partial(_in_block, count), partial(_merge, count)
    if isinstance(source, LazySource):
        answering = partial(_answers_later, question, prepared, data.later_passes(*steps))
        return source.map_batches(answering, question.outputs, data.starts if own_rows else None)
    cut = source.cut(partial(_batch_count, data, question.count))
    pairs = zip(places_of(cut), cut.pieces, strict=True)
    batches = [partial(_batch, source.outline(), own_rows, *pair) for pair in pairs]
    if len(batches) > 1 and _is_on_threads(data):
        tasks = [engine.later("batch", batch) for batch in batches]
        answers = engine.compute(
            _answers_later(question, prepared, data.later_passes(*steps), tasks)
        )
    else:
        replies = (data.map_reduce_on_device(*steps, prepared(batch())) for batch in batches)
        answers = [_answer(question, devices.to_host(reply)) for reply in replies]
    return [source.joined(parts) for parts in zip(*(each.outputs for each in answers), strict=True)]


def _answers_later(
    question: Question,
    prepared: Callable[[Batch], _Prepared],
    passes: Callable[[Sequence[Any]], list[Any]],
    batches: Sequence[Any],
) -> list[Any]:
    replies = passes([engine.later("queries", prepared, batch) for batch in batches])
    return [engine.later("answer", partial(_answer, question), reply) for reply in replies]


def _is_on_threads(data: Partitions) -> bool:
    return not (engine.current_client() or data.source.uses_gpu_here())


def _batch_count(data: Partitions, count: int, rows: int) -> int:
    """As few as memory allows, since each costs a pass, unless that would leave cores idle."""
    for_memory = -(-rows * (data.source.width + 8 * count) // BATCH_VALUES)
    for_cores = -(-engine.threads() // len(data.starts)) if _is_on_threads(data) else 1
    return max(for_memory, min(for_cores, rows // SMALLEST_BATCH))


def _batch(source: Source, numbered: bool, place: Place, piece: Any) -> Batch:
    numbers = place.start + np.arange(len(piece)) if numbered else None
    return Batch(source.checked(piece, place), numbers)


def _prepared(metric: Metric, dtype: np.dtype[Any], rows: int, batch: Batch) -> _Prepared:
    queries = prepare(batch.rows, metric, dtype) if len(batch.rows) else None
    if queries is not None and not devices.on_gpu(batch.rows):
        with engine.one_blas_thread:
            queries = subspace.shorten_if_faster(queries, rows)
    return _Prepared(queries, _SoFar(), batch.numbers, batch.checksum)


def _in_block(count: int, block: Block, batch: _Prepared) -> _Reply:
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
    found = Found(xp.where(is_own, best.keys, np.inf), best.indices.copy(), targets)
    return _Reply(found, batch.numbers, batch.checksum)


def _merge(count: int, left: _Reply, right: _Reply) -> _Reply:
    """The left has the earlier rows, so a stable sort lets those win ties."""
    check_same(left.checksum, right.checksum)
    xp, pairs = devices.namespace(left.found.keys), zip(left.found, right.found, strict=True)
    both = Found(*(xp.concatenate(pair, axis=1) for pair in pairs))
    return left._replace(
        found=_columns(both, xp.argsort(both.keys, axis=1, kind="stable")[:, :count])
    )


def _columns(found: Found, chosen: Array) -> Found:
    queries = devices.namespace(chosen).arange(len(chosen))[:, None]
    return Found(*(part[queries, chosen] for part in found))


def _answer(question: Question, reply: _Reply) -> Answer:
    found = reply.found
    if not np.isfinite(found.keys).all():
        raise BadValueError("The data has values too large to square.", remedy="Scale it down.")
    if reply.numbers is not None:
        is_itself = found.indices == reply.numbers[:, None]
        found = _columns(found, np.argsort(is_itself, axis=1, kind="stable")[:, :-1])
    pairs = zip(question.answer(found), question.outputs, strict=True)
    outputs = [values.astype(output.dtype, copy=False) for values, output in pairs]
    return Answer(reply.checksum, outputs)
