"""The blocks that algorithms work on: rows with their weights, held for many passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from dask.delayed import Delayed, delayed

from hive.ml import engine
from hive.ml.arrays import Floats
from hive.ml.errors import BadValueError
from hive.ml.partitions.alignment import aligned
from hive.ml.partitions.sources import RowFunction, Source
from hive.ml.partitions.values import Place, as_weights

T = TypeVar("T")


@dataclass(frozen=True)
class Block:
    """At least one row. `start` is the number of its first row in the whole of the data."""

    X: Floats
    weights: Floats
    start: int

    def __sizeof__(self) -> int:
        """Dask's workers decide by this what to spill and what to move."""
        return self.X.nbytes + self.weights.nbytes

    def uniform(self, seed: int) -> Floats:
        """A random number in (0, 1] for each row, the same however the data is partitioned."""
        stream = np.random.PCG64(seed).advance(self.start)
        return 1 - np.random.Generator(stream).random(len(self.X))


@dataclass(frozen=True)
class Partitions:
    source: Source
    blocks: Sequence[Delayed]

    def map_reduce(self, function: Callable[[Block], T], combine: Callable[[T, T], T]) -> T:
        return engine.map_reduce(function, self.blocks, combine)

    def map_rows(self, function: RowFunction) -> Any:
        """A lazy result is built on the source, so that it does not keep the blocks in memory."""
        if self.source.lazy:
            return self.source.map_rows(function)
        return np.concatenate(engine.gather(partial(_on_rows, function), self.blocks))


def partition(source: Source, *, weights: Any = None) -> Partitions:
    """Read and check the data once. Weights may be partitioned in any way, or not at all."""
    matrices = engine.hold(source.matrices())
    lengths = engine.gather(len, matrices)
    if not any(lengths):
        raise BadValueError("X has no rows.")
    matrices = [matrix for matrix, length in zip(matrices, lengths, strict=True) if length]
    lengths = [length for length in lengths if length]
    starts = [0, *accumulate(lengths[:-1])]
    parts: Sequence[Delayed | None] = [None] * len(lengths)
    if weights is not None:
        parts = aligned(weights, "sample_weight", lengths)
    blocks = [delayed(_block)(*each) for each in zip(matrices, parts, starts, strict=True)]
    return Partitions(source, engine.hold(blocks))


def _on_rows(function: RowFunction, block: Block) -> Any:
    return function(block.X)


def _block(X: Floats, weights: Any, start: int) -> Block:
    checked = np.ones(len(X)) if weights is None else as_weights(weights, Place(start=start))
    return Block(X, checked, start)
