"""Presents files as Dask arrays, each of whose blocks reads one chunk where it is computed."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeVar
from uuid import uuid4

import dask.array as da
import dask.base
import numpy as np
import psutil
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from hive.core import InputError
from hive.ml import engine
from hive.ml.arrays import Floats
from hive.ml.io.chunk_reader import ChunkReader, LoadedChunk, MissingAction
from hive.ml.io.formats.table import drop_hint
from hive.ml.io.read_plan import ReadPlan

T = TypeVar("T")

MissingStrategy = Literal["error", "drop", "mean"] | float | Floats
"""What to do with missing values. A number fills them all, and an array has one per feature."""

MEMORY_SHARE_TO_HOLD = 0.1
FETCH_BYTES = 128 * 1024**2
MAX_NOTES_LOGGED = 5

log = logging.getLogger("hive")


class _ChunkStats(NamedTuple):
    read: int
    rows: int
    sums: Floats | None = None
    counts: Any = 0
    """The number of values that are not missing, for each feature."""
    notes: Sequence[str] = ()


class FileDataset:
    """The features, targets and weights of some files, as lazy Dask arrays.

    The constructor reads the data only if there is no other way to count its rows.
    """

    def __init__(self, plan: ReadPlan, missing: MissingStrategy = "error") -> None:
        self.columns = plan.columns
        on_missing = _missing_action(missing)
        readers = [
            ChunkReader(table, chunk, plan.columns, on_missing) for table, chunk in plan.chunks
        ]
        chunks = [engine.delayed_task("read", reader) for reader in readers]
        if on_missing == "error" and all(table.has_row_counts for table, _ in plan.chunks):
            all_stats = [_ChunkStats(chunk.rows, chunk.rows) for _, chunk in plan.chunks]
        else:
            chunks = _persist(chunks) if _is_small(plan) else chunks
            all_stats = engine.compute(
                [engine.delayed_task("count", _chunk_stats, chunk) for chunk in chunks]
            )
        _log_notes([*plan.notes, *(note for stats in all_stats for note in stats.notes)])
        self.rows = sum(stats.rows for stats in all_stats)
        self.dropped = sum(stats.read for stats in all_stats) - self.rows
        if not self.rows:
            fault = "a missing value in every row" if self.dropped else "no rows"
            raise InputError(f"{plan.chunks[0][0].file} has {fault}.")
        self.fill = self._fill(missing, all_stats) if on_missing == "fill" else None
        self.filled = 0
        if self.fill is not None:
            self.filled = self.rows * self.fill.size - sum(
                int(stats.counts.sum()) for stats in all_stats
            )
            chunks = [
                engine.delayed_task("fill", partial(LoadedChunk.filled, values=self.fill), chunk)
                for chunk in chunks
            ]
        starts = accumulate((stats.read for stats in all_stats), initial=0)
        located = zip(chunks, all_stats, starts, strict=False)
        self._chunks, self._heights, self._starts = zip(
            *((chunk, stats.rows, start) for chunk, stats, start in located if stats.rows),
            strict=True,
        )

    @property
    def X(self) -> Any:  # noqa: N802 - as scikit-learn calls it
        """The features, as a Dask matrix."""
        features = self.columns.features
        return self._array("X", features.dtype, features.width)

    @property
    def y(self) -> Any:
        """The targets or labels as a Dask array, or None if there are none."""
        width = self.columns.targets.width
        if not self.columns.target_names:
            return None
        dtype = self.columns.labels.dtype if self.columns.labels else np.float64
        return self._array("y", dtype, *([width] if width > 1 else []))

    @property
    def weights(self) -> Any:
        """The rows' weights as a Dask array, or None if there are none."""
        return self._array("weights", np.float64) if self.columns.weight.shapes else None

    def fetch(self, function: Callable[..., T], *arrays: Any) -> Iterator[T]:
        """Yield `function(chunk, first_row, *blocks)` for each chunk in order, a few at a time.

        Each array has the same rows as X. `first_row` counts over all files, including dropped
        rows.
        """
        arrays = tuple(array.rechunk((self._heights, *array.shape[1:])) for array in arrays)
        blocks = [array.to_delayed(optimize_graph=False).ravel() for array in arrays]
        tasks = [
            engine.delayed_task("fetch", function, *inputs)
            for inputs in zip(self._chunks, self._starts, *blocks, strict=True)
        ]
        row_bytes = 64 + sum(array.nbytes for array in arrays) // self.rows
        count = max(FETCH_BYTES // (row_bytes * max(self._heights)), 1)
        for i in range(0, len(tasks), count):
            yield from engine.compute(tasks[i : i + count])

    def dropped_rows(self) -> NDArray[np.int64]:
        """Return the numbers of the rows that were left out, counted from 0 over all files."""
        if not self.dropped:
            return np.empty(0, np.int64)
        is_loaded = np.zeros(self.rows + self.dropped, bool)
        for start, present in self.fetch(_presence):
            is_loaded[start : start + len(present)] = present
        return np.flatnonzero(~is_loaded)

    def _array(self, field: str, dtype: Any, *width: int) -> Any:
        name, rest = f"{field}-{uuid4().hex}", (0,) * len(width)
        layer = {
            (name, i, *rest): (attrgetter(field), chunk.key) for i, chunk in enumerate(self._chunks)
        }
        graph = HighLevelGraph.from_collections(name, layer, self._chunks)  # type: ignore[arg-type]
        chunks = (self._heights, *((size,) for size in width))
        return da.Array(graph, name, chunks, meta=np.empty((0, *rest), dtype))  # type: ignore[no-untyped-call]

    def _fill(self, missing: MissingStrategy, all_stats: Sequence[_ChunkStats]) -> Floats:
        if not isinstance(missing, str):
            return np.full(self.columns.features.width, missing, np.float64)
        counts = np.sum([stats.counts for stats in all_stats], axis=0)
        if not counts.all():
            name = self.columns.features.sources[counts.argmin()]
            raise InputError(
                f"Column '{name}' has no value at all, and so no mean.",
                remedy=f"Give --missing a number, or {drop_hint(name)}",
            )
        means: Floats = (
            np.sum([stats.sums for stats in all_stats if stats.sums is not None], axis=0) / counts
        )
        return means


def _missing_action(missing: MissingStrategy) -> MissingAction:
    return missing if isinstance(missing, str) and missing != "mean" else "fill"


def _presence(chunk: LoadedChunk, start: int) -> tuple[int, NDArray[np.bool_]]:
    return start, chunk.present


def _chunk_stats(chunk: LoadedChunk) -> _ChunkStats:
    has_value = ~np.isnan(chunk.X)
    sums = chunk.X.sum(axis=0, dtype=np.float64, where=has_value)
    return _ChunkStats(len(chunk.present), len(chunk.X), sums, has_value.sum(axis=0), chunk.notes)


def _is_small(plan: ReadPlan) -> bool:
    """Return whether the data is small enough to stay in memory after its rows are counted."""
    rows = sum(chunk.rows for _, chunk in plan.chunks)
    size = rows * 8 * (plan.columns.features.width + 8)
    memory = psutil.virtual_memory().available
    if client := engine.current_client():
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        memory = sum(worker["memory_limit"] or 0 for worker in workers)
    return size < memory * MEMORY_SHARE_TO_HOLD


def _persist(chunks: Sequence[Delayed]) -> list[Delayed]:
    return list(dask.base.persist(*chunks))  # type: ignore[no-untyped-call]


def _log_notes(notes: Sequence[str]) -> None:
    for note in notes[:MAX_NOTES_LOGGED]:
        log.warning("%s", note)
    if more := len(notes[MAX_NOTES_LOGGED:]):
        log.warning("There are %d more such notes.", more)
