"""Checks each CUDA kernel against plain CuPy on a small input before its first use."""

import logging
import threading
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from hive.ml.arrays import Array
from hive.ml.devices import cupy, to_device, to_host
from hive.ml.kernels import reference
from hive.ml.kernels.cuda import launchers
from hive.ml.kernels.queries import Metric, Queries, TopK, prepare_queries

log = logging.getLogger("hive")

# More than a block of rows and a warp of columns, and a multiple of neither.
ROWS, WIDTH, CENTERS, NEIGHBORS = 131, 35, 5, 3

_lock = threading.Lock()


def _checked_kernel(name: str, dtype: np.dtype[Any]) -> Callable[..., Any]:
    """Return the named function of `launchers`, or that of `reference` if the two disagree."""
    with _lock:
        function: Callable[..., Any] = getattr(_choose_implementation(name, dtype), name)
    return function


def nearest(X: Array, centers: Array) -> tuple[Array, Array]:
    """Return each row's nearest centre and its squared distance to it."""
    labels = _checked_kernel("argmin", X.dtype)(X, centers)
    return labels, _checked_kernel("measure", X.dtype)(X, centers, labels)


def cluster_sums(X: Array, weights: Array | None, centers: Array, origin: Array) -> Array:
    """Return each cluster's weighted sum of `row - origin`, with its weight as the last column."""
    labels = _checked_kernel("argmin", X.dtype)(X, centers)
    return _checked_kernel("accumulate", X.dtype)(X, weights, labels, origin, len(centers))


def top_k(X: Array, start: int, queries: Queries, best: TopK) -> None:
    """Merge the rows of X, numbered from `start`, into each query's best neighbours."""
    _checked_kernel("top_k", X.dtype)(X, start, queries, best)


@cache
def _choose_implementation(name: str, dtype: np.dtype[Any]) -> ModuleType:
    expected = _sample_results(reference, name, dtype)
    try:
        pairs = zip(_sample_results(launchers, name, dtype), expected, strict=True)
        if all(np.allclose(*pair, rtol=1e-9, atol=1e-9) for pair in pairs):
            return launchers
        problem = "differs from plain CuPy"
    except Exception as error:  # noqa: BLE001 - CuPy's errors have no common base
        problem = f"failed ({str(error).strip()[:200]})"
    log.warning(
        "The CUDA kernel %s for %s %s, so plain CuPy is used, which is slower. "
        "Please report this, with the output of cupy.show_config().",
        *(name, dtype, problem),
    )
    return reference


def _sample_results(kernels: ModuleType, name: str, dtype: np.dtype[Any]) -> list[Any]:
    xp, random = cupy(), np.random.default_rng(0)
    rows = random.normal(10, size=(ROWS + CENTERS, WIDTH)).astype(dtype)
    numbers = random.integers(CENTERS - 1, size=ROWS, dtype=np.int32)
    inputs = (rows[:ROWS], rows[ROWS:].astype(np.float64), numbers, random.random(ROWS))
    X, centers, labels, weights = to_device(inputs, xp)
    if name == "argmin":
        results = [kernels.argmin(X, centers)]
    elif name == "measure":
        results = [kernels.measure(X, centers, labels)]
    elif name == "accumulate":
        results = [kernels.accumulate(X, w, labels, centers[0], CENTERS) for w in (weights, None)]
    else:
        results = [TopK.empty(xp, CENTERS, NEIGHBORS) for _ in Metric]
        for metric, best in zip(Metric, results, strict=True):
            kernels.top_k(X, 7, prepare_queries(centers, metric, dtype), best)
    return to_host(results)
