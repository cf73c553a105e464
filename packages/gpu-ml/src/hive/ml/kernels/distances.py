"""Distances from a block's rows, on whichever device holds it.

Both devices work alike. A matrix product in the data's precision rules out nearly every pair,
with a margin for its rounding, and float64 decides among the rest. So results are exact.
"""

from typing import Any

from hive.ml.arrays import Array
from hive.ml.devices import on_gpu
from hive.ml.kernels import cpu, cuda
from hive.ml.kernels.queries import Best, Queries


def nearest(X: Array, centres: Array) -> tuple[Array, Array]:
    """Each row's nearest centre, the first of any tie, and the squared distance to it."""
    labels, squared = _kernels(X).nearest(X, centres)
    return labels, squared


def cluster_sums(X: Array, weights: Array | None, centres: Array, origin: Array) -> Array:
    """For the rows nearest to each centre, the weighted sum of `row - origin`, then the weight."""
    return _kernels(X).cluster_sums(X, weights, centres, origin)


def top_k(X: Array, start: int, queries: Queries, best: Best) -> None:
    """Put the rows, numbered from `start`, among each query's best. The earlier wins a tie."""
    _kernels(X).top_k(X, start, queries, best)


def _kernels(X: Array) -> Any:
    return cuda if on_gpu(X) else cpu
