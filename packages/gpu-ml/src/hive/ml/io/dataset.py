"""Files as Dask arrays, each of whose blocks reads one piece where it is computed."""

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
from hive.ml.io.chunk_reader import Gaps, Part, Reader
from hive.ml.io.formats.table import drop_hint
from hive.ml.io.read_plan import Layout

T = TypeVar("T")

Missing = Literal["error", "drop", "mean"] | float | Floats
"""A number stands in for every gap, and an array has one for each feature."""

SHARE_TO_HOLD = 0.1
FETCHED_BYTES = 128 * 1024**2
NOTES_SHOWN = 5

log = logging.getLogger("hive")


class Tally(NamedTuple):
    read: int
    rows: int
    sums: Floats | None = None
    counts: Any = 0
    """Of the values that are there, for each feature."""
    notes: Sequence[str] = ()


class Dataset:
    """Making one reads the data only if that is the one way to count its rows."""

    def __init__(self, layout: Layout, missing: Missing = "error") -> None:
        self.columns = layout.columns
        gaps = _gaps(missing)
        readers = [Reader(table, piece, layout.columns, gaps) for table, piece in layout.pieces]
        parts = [engine.later("read", reader) for reader in readers]
        if gaps == "error" and all(table.counted for table, _ in layout.pieces):
            tallies = [Tally(piece.rows, piece.rows) for _, piece in layout.pieces]
        else:
            parts = _held(parts) if _is_small(layout) else parts
            tallies = engine.compute([engine.later("count", _tally, part) for part in parts])
        _tell([*layout.notes, *(note for tally in tallies for note in tally.notes)])
        self.rows = sum(tally.rows for tally in tallies)
        self.dropped = sum(tally.read for tally in tallies) - self.rows
        if not self.rows:
            fault = "a gap in every row" if self.dropped else "no rows"
            raise InputError(f"{layout.pieces[0][0].file} has {fault}.")
        self.fill = self._fill(missing, tallies) if gaps == "fill" else None
        self.filled = 0
        if self.fill is not None:
            self.filled = self.rows * self.fill.size - sum(int(t.counts.sum()) for t in tallies)
            parts = [engine.later("fill", partial(Part.filled, values=self.fill), p) for p in parts]
        starts = accumulate((tally.read for tally in tallies), initial=0)
        every = zip(parts, tallies, starts, strict=False)
        self._parts, self._heights, self._starts = zip(
            *((part, tally.rows, start) for part, tally, start in every if tally.rows), strict=True
        )

    @property
    def X(self) -> Any:  # noqa: N802 - as scikit-learn calls it
        features = self.columns.features
        return self._array("X", features.dtype, features.width)

    @property
    def y(self) -> Any:
        width = self.columns.targets.width
        if not self.columns.target_names:
            return None
        dtype = self.columns.labels.dtype if self.columns.labels else np.float64
        return self._array("y", dtype, *([width] if width > 1 else []))

    @property
    def weights(self) -> Any:
        return self._array("weights", np.float64) if self.columns.weight.shapes else None

    def fetch(self, function: Callable[..., T], *arrays: Any) -> Iterator[T]:
        """`function(part, first row, *blocks)` for each part in order, a few at a time.

        The arrays have X's rows. The first row is counted over all files, with those dropped.
        """
        arrays = tuple(each.rechunk((self._heights, *each.shape[1:])) for each in arrays)
        blocks = [array.to_delayed(optimize_graph=False).ravel() for array in arrays]
        tasks = [
            engine.later("fetch", function, *inputs)
            for inputs in zip(self._parts, self._starts, *blocks, strict=True)
        ]
        row_bytes = 64 + sum(array.nbytes for array in arrays) // self.rows
        count = max(FETCHED_BYTES // (row_bytes * max(self._heights)), 1)
        for at in range(0, len(tasks), count):
            yield from engine.compute(tasks[at : at + count])

    def dropped_rows(self) -> NDArray[np.int64]:
        """Return the numbers of the rows that were left out, counted from 0 over all files."""
        if not self.dropped:
            return np.empty(0, np.int64)
        there = np.zeros(self.rows + self.dropped, bool)
        for start, present in self.fetch(_presence):
            there[start : start + len(present)] = present
        return np.flatnonzero(~there)

    def _array(self, field: str, dtype: Any, *width: int) -> Any:
        name, rest = f"{field}-{uuid4().hex}", (0,) * len(width)
        layer = {(name, at, *rest): (attrgetter(field), p.key) for at, p in enumerate(self._parts)}
        graph = HighLevelGraph.from_collections(name, layer, self._parts)  # type: ignore[arg-type]
        chunks = (self._heights, *((each,) for each in width))
        return da.Array(graph, name, chunks, meta=np.empty((0, *rest), dtype))  # type: ignore[no-untyped-call]

    def _fill(self, missing: Missing, tallies: Sequence[Tally]) -> Floats:
        if not isinstance(missing, str):
            return np.full(self.columns.features.width, missing, np.float64)
        counts = np.sum([tally.counts for tally in tallies], axis=0)
        if not counts.all():
            name = self.columns.features.sources[counts.argmin()]
            raise InputError(
                f"Column '{name}' has no value at all, and so no mean.",
                remedy=f"Give --missing a number, or {drop_hint(name)}",
            )
        means: Floats = np.sum([t.sums for t in tallies if t.sums is not None], axis=0) / counts
        return means


def _gaps(missing: Missing) -> Gaps:
    return missing if isinstance(missing, str) and missing != "mean" else "fill"


def _presence(part: Part, start: int) -> tuple[int, NDArray[np.bool_]]:
    return start, part.present


def _tally(part: Part) -> Tally:
    there = ~np.isnan(part.X)
    sums = part.X.sum(axis=0, dtype=np.float64, where=there)
    return Tally(len(part.present), len(part.X), sums, there.sum(axis=0), part.notes)


def _is_small(layout: Layout) -> bool:
    """Whether to keep what was read for counting, so that it need not be parsed again."""
    rows = sum(piece.rows for _, piece in layout.pieces)
    size = rows * 8 * (layout.columns.features.width + 8)
    memory = psutil.virtual_memory().available
    if client := engine.current_client():
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        memory = sum(worker["memory_limit"] or 0 for worker in workers)
    return size < memory * SHARE_TO_HOLD


def _held(parts: Sequence[Delayed]) -> list[Delayed]:
    return list(dask.base.persist(*parts))  # type: ignore[no-untyped-call]


def _tell(notes: Sequence[str]) -> None:
    for note in notes[:NOTES_SHOWN]:
        log.warning("%s", note)
    if more := len(notes[NOTES_SHOWN:]):
        log.warning("There are %d more such notes.", more)
