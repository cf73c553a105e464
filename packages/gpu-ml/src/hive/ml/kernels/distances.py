"""Distances from a block's rows, on whichever device holds it.

Both devices work alike. A matrix product in the data's precision rules out nearly every pair,
with a margin for its rounding, and float64 decides among the rest. So results are exact.
"""

from hive.ml.arrays import Array, BlockCache
from hive.ml.devices import on_gpu
from hive.ml.kernels import cpu, cuda
from hive.ml.kernels.queries import Queries, TopK


def nearest(X: Array, centers: Array, cache: BlockCache | None = None) -> tuple[Array, Array]:
    """Each row's nearest centre, the first of any tie, and the squared distance to it."""
    if on_gpu(X):
        return cuda.nearest(X, centers)
    return cpu.nearest(X, centers, BlockCache() if cache is None else cache)


def cluster_sums(
    X: Array, weights: Array | None, centers: Array, origin: Array, cache: BlockCache | None = None
) -> Array:
    """For the rows nearest to each centre, the weighted sum of `row - origin`, then the weight."""
    if on_gpu(X):
        return cuda.cluster_sums(X, weights, centers, origin)
    return cpu.cluster_sums(X, weights, centers, origin, BlockCache() if cache is None else cache)


def top_k(X: Array, start: int, queries: Queries, best: TopK) -> None:
    """Put the rows, numbered from `start`, among each query's best. The earlier wins a tie."""
    (cuda.top_k if on_gpu(X) else cpu.top_k)(X, start, queries, best)
