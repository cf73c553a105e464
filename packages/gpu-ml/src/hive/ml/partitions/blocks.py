"""The blocks that algorithms work on: rows with their targets and weights."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hive.ml import devices, engine
from hive.ml.arrays import Array, BlockCache
from hive.ml.partitions.partitioning import host_values
from hive.ml.partitions.targets import Target
from hive.ml.partitions.validation import RowOffset, as_matrix, as_weights

GPU_SHARE_TO_KEEP_FREE = 0.3


class UnevenPartitionsError(Exception):
    """Partitions that were paired unread have turned out to differ in length."""


@dataclass(frozen=True)
class Block:
    """Consecutive rows with their targets and weights.

    The arrays may be the user's own, so nothing may write to them.
    """

    X: Array
    y: Array
    """The targets as float64, or as indices into the target's classes, or None."""
    weights: Array
    """The weights as float64, or None if every row counts once."""
    offset: RowOffset
    has_weight: bool = True
    start: int = 0
    """The number of its first row in the whole, once the data is held."""
    cache: BlockCache = field(default_factory=BlockCache)

    @property
    def xp(self) -> Any:
        """The module of the block's arrays: NumPy or CuPy."""
        return devices.namespace(self.X)

    def __sizeof__(self) -> int:
        """Return the size of the arrays, by which Dask's workers decide what to spill or move."""
        return sum(array.nbytes for array in (self.X, self.y, self.weights) if array is not None)

    def uniform(self, seed: int) -> Array:
        """Return a random number in (0, 1) for each row, the same on any device and partitioning.

        This is SplitMix64, whose n-th number needs none of the earlier ones.
        """
        first = self.start + 1
        bits = self.xp.arange(first, first + len(self.X), dtype=np.uint64)
        bits = bits * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits = (bits ^ (bits >> np.uint64(31))) >> np.uint64(12)
        return (bits.astype(np.float64) + 0.5) * 2.0**-52


def make_block(
    dtype: np.dtype[Any],
    target: Target | None,
    offset: RowOffset,
    target_offset: RowOffset,
    X: Any,
    y: Any,
    sample_weight: Any,
) -> Block:
    """Build a block, and validate its targets and weights, which lie at `target_offset`.

    The values of X are not checked here, because that would cost a pass.
    """
    is_number = isinstance(sample_weight, float)
    weights = np.full(len(X), sample_weight) if is_number else sample_weight
    if any(part is not None and len(part) != len(X) for part in (y, weights)):
        raise UnevenPartitionsError
    if weights is not None:
        weights = as_weights(host_values(weights), target_offset)
    return Block(
        as_matrix(X, dtype, offset),
        target.encode(y, target_offset) if target else None,
        weights,
        offset,
        has_weight=weights is None or bool(weights.any()),
    )


def place_in_memory(device: str, block: Block) -> Block | None:
    """Put a block on the GPU if that has room, or else in host memory, or else return None."""
    xp = devices.namespace_for(device)
    if xp is not np:
        free, total = devices.gpu_memory()
        if block.xp is xp or free - block.__sizeof__() > total * GPU_SHARE_TO_KEEP_FREE:
            return devices.to_device(block, xp)
    return devices.to_host(block) if engine.has_free_memory() else None
