"""Distances from a block's rows, on whichever device holds it.

Both devices work alike. A matrix product in the data's precision rules out nearly every pair,
with a margin for its rounding, and float64 decides among the rest. So results are exact.
"""

from hive.ml.arrays import Array, Notes
from hive.ml.devices import on_gpu
from hive.ml.kernels import cpu, cuda
from hive.ml.kernels.queries import Best, Queries


def nearest(X: Array, centres: Array, notes: Notes | None = None) -> tuple[Array, Array]:
    """Each row's nearest centre, the first of any tie, and the squared distance to it."""
    if on_gpu(X):
        return cuda.nearest(X, centres)
    return cpu.nearest(X, centres, Notes() if notes is None else notes)


def cluster_sums(
    X: Array, weights: Array | None, centres: Array, origin: Array, notes: Notes | None = None
) -> Array:
    """For the rows nearest to each centre, the weighted sum of `row - origin`, then the weight."""
    if on_gpu(X):
        return cuda.cluster_sums(X, weights, centres, origin)
    return cpu.cluster_sums(X, weights, centres, origin, Notes() if notes is None else notes)


def top_k(X: Array, start: int, queries: Queries, best: Best) -> None:
    """Put the rows, numbered from `start`, among each query's best. The earlier wins a tie."""
    (cuda.top_k if on_gpu(X) else cpu.top_k)(X, start, queries, best)
