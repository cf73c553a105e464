"""Distance computations on a block's rows, dispatched to the device that holds them.

Both devices work the same way. A matrix product in the data's precision rules out nearly every
pair, with a margin for its rounding, and float64 decides among the rest. Results are therefore
exact.
"""

from hive.ml.arrays import Array, BlockCache
from hive.ml.devices import on_gpu
from hive.ml.kernels import cpu, cuda
from hive.ml.kernels.queries import Queries, TopK


def nearest(X: Array, centers: Array, cache: BlockCache | None = None) -> tuple[Array, Array]:
    """Return each row's nearest centre and its squared distance to it. The first wins a tie."""
    if on_gpu(X):
        return cuda.nearest(X, centers)
    return cpu.nearest(X, centers, BlockCache() if cache is None else cache)


def cluster_sums(
    X: Array, weights: Array | None, centers: Array, origin: Array, cache: BlockCache | None = None
) -> Array:
    """Return each cluster's weighted sum of `row - origin`, with its weight as the last column."""
    if on_gpu(X):
        return cuda.cluster_sums(X, weights, centers, origin)
    return cpu.cluster_sums(X, weights, centers, origin, BlockCache() if cache is None else cache)


def top_k(X: Array, start: int, queries: Queries, best: TopK) -> None:
    """Merge the rows of X, numbered from `start`, into each query's best neighbours.

    The earlier row wins a tie.
    """
    (cuda.top_k if on_gpu(X) else cpu.top_k)(X, start, queries, best)
