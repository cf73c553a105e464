"""What `distances` offers, from the kernels that have passed their trial."""

from hive.ml.arrays import Array
from hive.ml.kernels.cuda.self_check import trusted
from hive.ml.kernels.queries import Best, Queries


def nearest(X: Array, centres: Array) -> tuple[Array, Array]:
    labels = trusted("argmin", X.dtype)(X, centres)
    return labels, trusted("measure", X.dtype)(X, centres, labels)


def cluster_sums(X: Array, weights: Array | None, centres: Array, origin: Array) -> Array:
    labels = trusted("argmin", X.dtype)(X, centres)
    return trusted("accumulate", X.dtype)(X, weights, labels, origin, len(centres))


def top_k(X: Array, start: int, queries: Queries, best: Best) -> None:
    trusted("top_k", X.dtype)(X, start, queries, best)
