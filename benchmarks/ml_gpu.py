"""Times hive.ml on a GPU, against the same job in PyTorch and against the card's limit.

The data is on the GPU before the clock starts. The limit is the time that the job's arithmetic or
its reading alone would take, at the card's measured rates. There is no speed target, since
this has never run: it fails only if the results differ. It needs CuPy and a CUDA build of PyTorch.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from ml_distances import ITERATIONS, NEIGHBORS, center_difference, missed_fraction
from ml_jobs import Array, relative_difference

from hive import ml
from hive.ml import devices

CLUSTERS, QUERIES, COMPONENTS, NEWTON_STEPS = 64, 2000, 16, 6


@dataclass(frozen=True)
class Job:
    """A computation in hive and in PyTorch, with its data's shape and its cost."""

    rows: int
    width: int
    hive: Callable[[Any, Any], Any]
    torch: Callable[[Any, Any], Any]
    flops_per_value: float
    passes: int = 1
    difference: Callable[[Array, Array], float] = relative_difference


def hive_kmeans(X: Any, _: Any) -> Any:
    """Return the centres that hive's k-means reaches from the first rows."""
    model = ml.KMeans(CLUSTERS, init=X[:CLUSTERS], max_iter=ITERATIONS, tol=0)
    return model.fit(X).cluster_centers_


def torch_kmeans(X: Any, _: Any) -> Any:
    """Return the centres that Lloyd's algorithm in PyTorch reaches from the first rows."""
    centers = X[:CLUSTERS]
    for _ in range(ITERATIONS):
        labels = torch.addmm(centers.square().sum(1) / 2, X, centers.T, alpha=-1).argmin(1)
        sums = torch.zeros_like(centers).index_add_(0, labels, X)
        centers = sums / torch.bincount(labels, minlength=CLUSTERS)[:, None]
    return centers


def hive_neighbors(X: Any, _: Any) -> Any:
    """Return the indices of the first rows' neighbours among the rest, computed by hive."""
    return ml.NearestNeighbors(NEIGHBORS).fit(X[QUERIES:]).kneighbors(X[:QUERIES])[1]


def torch_neighbors(X: Any, _: Any) -> Any:
    """Return the indices of the first rows' neighbours among the rest, computed by PyTorch."""
    rows = X[QUERIES:]
    halves = rows.square().sum(1) / 2
    scores = (torch.addmm(halves, batch, rows.T, alpha=-1) for batch in X[:QUERIES].split(250))
    return torch.cat([tensor.topk(NEIGHBORS, largest=False).indices for tensor in scores])


def hive_least_squares(X: Any, y: Any) -> Any:
    """Return the coefficients of hive's linear regression."""
    return ml.LinearRegression().fit(X, y).coef_


def torch_least_squares(X: Any, y: Any) -> Any:
    """Return the coefficients that solve the normal equations in PyTorch."""
    centered = X - X.mean(0)
    return torch.linalg.solve(centered.T @ centered, centered.T @ y)


def hive_pca(X: Any, _: Any) -> Any:
    """Return the variances of the principal components, computed by hive."""
    return ml.PCA(COMPONENTS).fit(X).explained_variance_


def torch_pca(X: Any, _: Any) -> Any:
    """Return the largest eigenvalues of the covariance matrix, computed by PyTorch."""
    return torch.linalg.eigh(torch.cov(X.T)).eigenvalues.flip(0)[:COMPONENTS]


def hive_logistic(X: Any, y: Any) -> Any:
    """Return the coefficients of hive's logistic regression on the sign of `y`."""
    return ml.LogisticRegression(fit_intercept=False).fit(X, y > 0).coef_[0]


def torch_logistic(X: Any, y: Any) -> Any:
    """Return the coefficients of a logistic regression by Newton's method in PyTorch."""
    coef, identity = torch.zeros_like(X[0]), torch.eye(X.shape[1], device=X.device)
    for _ in range(NEWTON_STEPS):
        probabilities = torch.sigmoid(X @ coef)
        hessian = (X.T * (probabilities * (1 - probabilities))) @ X + identity
        coef -= torch.linalg.solve(hessian, X.T @ (probabilities - (y > 0).float()) + coef)
    return coef


JOBS = {
    "kmeans": Job(
        1_000_000,
        64,
        hive_kmeans,
        torch_kmeans,
        2 * CLUSTERS * ITERATIONS,
        ITERATIONS,
        center_difference,
    ),
    "knn": Job(200_000, 128, hive_neighbors, torch_neighbors, 2 * QUERIES, 1, missed_fraction),
    "least-squares": Job(2_000_000, 100, hive_least_squares, torch_least_squares, 100),
    "pca": Job(1_000_000, 128, hive_pca, torch_pca, 128),
    "logistic": Job(1_000_000, 50, hive_logistic, torch_logistic, 4 * NEWTON_STEPS, NEWTON_STEPS),
}
TOLERANCE = 1e-2


def timed(work: Callable[[], Any], rounds: int = 5) -> tuple[float, Any]:
    """Return the seconds of the fastest round after a warm-up, and the result."""
    result, seconds = work(), []
    for _ in range(rounds):
        torch.cuda.synchronize()
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def measure_card() -> tuple[float, float]:
    """Return the GPU's float32 operations per second and bytes read per second."""
    square = torch.randn(16384, 16384, device="cuda")
    flops = 2 * len(square) ** 3 / timed(lambda: square @ square)[0]
    return flops, square.nbytes / timed(square.sum)[0]


def data_for(rows: int, width: int) -> tuple[Any, Any]:
    """Return clustered random rows and a noisy linear target, both on the GPU."""
    torch.manual_seed(0)
    normal = partial(torch.randn, device="cuda")
    X = normal(rows, width) + 0.5 * normal(CLUSTERS, width)[torch.randint(CLUSTERS, (rows,))]
    return X, X @ normal(width) / width**0.5 + normal(rows)


def compare(name: str, scale: float, card: tuple[float, float]) -> bool:
    """Print the times of one job, and return whether hive and PyTorch agree on its result."""
    job = JOBS[name]
    X, y = data_for(int(job.rows * scale), job.width)
    shared = [devices.cupy().from_dlpack(tensor) for tensor in (X, y)]
    hive_seconds, actual = timed(lambda: job.hive(*shared))
    torch_seconds, expected = timed(lambda: job.torch(X, y))
    difference = job.difference(np.asarray(devices.to_host(actual)), expected.cpu().numpy())
    limit = max(X.numel() * job.flops_per_value / card[0], X.nbytes * job.passes / card[1])
    print(
        f"{name:14}{len(X):>11,} x {job.width:<4} hive {hive_seconds:.4f} s, "
        f"PyTorch {torch_seconds:.4f} s: {torch_seconds / hive_seconds:.2f} times as fast, "
        f"{limit / hive_seconds:.0%} of the limit, results differ by "
        f"{difference:.1g} (at most {TOLERANCE:g})" + "  MISS" * (not difference <= TOLERANCE)
    )
    return difference <= TOLERANCE


def main() -> int:
    """Run the benchmark, and return 1 if any results differ."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--scale", type=float, default=4, help="times the CPU benchmark's rows")
    args = parser.parse_args()
    if problem := devices.gpu_error():
        sys.exit(str(problem))
    if not torch.cuda.is_available():
        sys.exit("This PyTorch cannot use the GPU. Install a CUDA build of it.")
    card = measure_card()
    print(f"{torch.cuda.get_device_name()}: {card[0] / 1e12:.1f} TFLOP/s, {card[1] / 1e9:.0f} GB/s")
    met = [compare(name, args.scale, card) for name in args.jobs]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
