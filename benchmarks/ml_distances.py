"""The jobs of benchmarks/ml.py that are about distances: k-means and nearest neighbours."""

from functools import partial
from typing import Any

import numpy as np
from ml_jobs import Array, Job, Peer, fashion_mnist, in_chunks

ITERATIONS = 20
NEIGHBORS = 10


def overlapping_clusters() -> dict[str, Array]:
    """Return clusters that overlap so much that every contender needs all its iterations."""
    random = np.random.default_rng(0)
    X = random.standard_normal((1_000_000, 64), np.float32)
    X += 0.5 * random.standard_normal((64, 64), np.float32)[random.integers(64, size=len(X))]
    return {"X": X, "start": X[:64].copy()}


def fashion_clusters() -> dict[str, Array]:
    """Return the Fashion-MNIST images, with the first ten as initial centres."""
    X = fashion_mnist()["X"]
    return {"X": X, "start": X[:10].copy()}


def random_rows() -> dict[str, Array]:
    """Return 200,000 random rows to search, and 2,000 queries."""
    rows = np.random.default_rng(0).standard_normal((202_000, 128), np.float32)
    return {"X": rows[2000:], "queries": rows[:2000]}


def fashion_rows() -> dict[str, Array]:
    """Return the Fashion-MNIST training images to search, and its test images as queries."""
    images = fashion_mnist()
    return {"X": images["X"], "queries": images["queries"]}


def hive_kmeans(X: Array, start: Array) -> Any:
    """Return the centres that hive's k-means reaches from `start`."""
    from hive.ml import KMeans

    model = KMeans(len(start), init=start, max_iter=ITERATIONS, tol=0, device="cpu")
    return model.fit(X).cluster_centers_


def sklearn_kmeans(algorithm: str, X: Array, start: Array) -> Any:
    """Return the centres that a k-means algorithm of scikit-learn reaches from `start`."""
    from sklearn.cluster import KMeans

    model = KMeans(len(start), init=start, max_iter=ITERATIONS, tol=0, algorithm=algorithm)
    return model.set_params(copy_x=False).fit(X).cluster_centers_


def dask_ml_kmeans(X: Array, start: Array) -> Any:
    """Return the centres that dask-ml's k-means reaches from `start`."""
    from dask_ml.cluster import KMeans

    model = KMeans(len(start), init=start, max_iter=ITERATIONS, tol=0)
    return model.fit(in_chunks(X)).cluster_centers_


def hive_neighbors(X: Array, queries: Array) -> Any:
    """Return the indices of each query's nearest rows, computed by hive."""
    from hive.ml import NearestNeighbors

    return NearestNeighbors(NEIGHBORS, device="cpu").fit(X).kneighbors(queries)[1]


def faiss_neighbors(X: Array, queries: Array) -> Any:
    """Return the indices of each query's nearest rows, computed by faiss."""
    import faiss

    return faiss.knn(queries, X, NEIGHBORS)[1]


def center_difference(actual: Array, expected: Array) -> float:
    """Return the centres' relative distance, which the peers' rounding makes non-zero."""
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def missed_fraction(actual: Array, expected: Array) -> float:
    """Return the fraction of differing neighbours, as the peers' rounding swaps near ties."""
    return 1 - float((actual[:, :, None] == expected[:, None]).any(axis=2).mean())


def kmeans(name: str, title: str, data: Any, rows: int, width: int, clusters: int) -> Job:
    """Build a job that compares hive's k-means with scikit-learn's and dask-ml's."""
    passes = ITERATIONS + 1
    return Job(
        name,
        f"KMeans, {title}, k={clusters}, {ITERATIONS} iterations",
        data,
        hive_kmeans,
        [
            Peer("scikit-learn, lloyd", partial(sklearn_kmeans, "lloyd"), target=1.4),
            Peer("scikit-learn, elkan", partial(sklearn_kmeans, "elkan"), target=1.4),
            Peer("dask-ml", dask_ml_kmeans, target=5, once=True),
        ],
        center_difference,
        tolerance=1e-2,
        flops=2 * rows * width * clusters * passes,
        traffic=4 * rows * width * passes,
        scaling=name == "kmeans",
    )


def neighbors(name: str, title: str, data: Any, rows: int, width: int, queries: int) -> Job:
    """Build a job that compares hive's exact neighbour search with faiss's."""
    return Job(
        name,
        f"Exact neighbours, {title}, {queries:,} queries, k={NEIGHBORS}",
        data,
        hive_neighbors,
        [Peer("faiss", faiss_neighbors, target=1.2)],
        missed_fraction,
        tolerance=1e-3,
        flops=2 * rows * width * queries,
        traffic=4 * rows * width,
        scaling=name == "knn",
    )


JOBS = [
    kmeans("kmeans", "1M x 64", overlapping_clusters, 1_000_000, 64, 64),
    neighbors("knn", "200k x 128", random_rows, 200_000, 128, 2000),
    kmeans("fashion-kmeans", "Fashion-MNIST", fashion_clusters, 60_000, 784, 10),
    neighbors("fashion-knn", "Fashion-MNIST", fashion_rows, 60_000, 784, 10_000),
]
