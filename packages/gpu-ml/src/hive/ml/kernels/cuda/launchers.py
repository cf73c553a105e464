"""Launches the kernels of `kernels.cu` after cuBLAS's products, without reading values back."""

import os
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from hive.ml.arrays import Array
from hive.ml.devices import cupy
from hive.ml.kernels import queries as search
from hive.ml.kernels.queries import Metric, Queries, TopK
from hive.ml.kernels.tiles import row_tiles

OPTIONS = ("--std=c++17",)
C_TYPES = {"float32": "float", "float64": "double"}
KERNELS = tuple(
    f"{name}<{kind}>"
    for name in ("shift_rows", "argmin", "measure", "accumulate", "top_k")
    for kind in C_TYPES.values()
)
WARP = 32
BLOCK_THREADS = 128
THREADS_TO_FILL_A_GPU = 2**19
TF32_ERROR = 2.0**-8


def source() -> str:
    """Return the CUDA source code of the kernels."""
    return files("hive.ml.kernels.cuda").joinpath("kernels.cu").read_text(encoding="utf-8")


def argmin(X: Array, centers: Array) -> Array:
    """Return the index of each row's nearest centre."""
    xp = cupy()
    targets = search.prepare_queries(centers, Metric.EUCLIDEAN, X.dtype)
    half_norms, error = (targets.norms / 2).astype(X.dtype), _relative_error(X)
    center_margin = error * 2 * targets.norms.max() + float(np.finfo(X.dtype).tiny)
    labels = xp.empty(len(X), np.int32)
    for rows in row_tiles(X, X.shape[1] + len(centers)):
        tile, norms, _ = _shift_rows(X[rows], targets)
        products, margins = targets.shifted @ tile.T, error * norms + center_margin
        inputs = (X[rows], targets.exact, products, half_norms, margins)
        _launch("argmin", len(tile), *inputs, *tile.shape, len(centers), labels[rows])
    return labels


def measure(X: Array, centers: Array, labels: Array) -> Array:
    """Return each row's squared distance to its assigned centre, in float64."""
    distances, exact = cupy().empty(len(X), np.float64), centers.astype(np.float64, copy=False)
    _launch("measure", len(X) * WARP, X, exact, labels, *X.shape, distances)
    return distances


def accumulate(X: Array, weights: Array | None, labels: Array, origin: Array, count: int) -> Array:
    """Return each cluster's weighted sum of `row - origin`, with its weight as the last column.

    Rows are sorted by cluster first, so that no two threads add to the same sum.
    """
    xp, width = cupy(), X.shape[1]
    order = xp.argsort(labels, kind="stable")
    edges = xp.searchsorted(labels[order], xp.arange(count + 1, dtype=np.int32))
    parts = max(min(THREADS_TO_FILL_A_GPU // (width + 1), len(X) // WARP) // count, 1)
    sums = xp.empty((count, parts, width + 1), np.float64)
    inputs = (X, origin if weights is None else weights, origin, order, edges)
    _launch("accumulate", sums.size, *inputs, int(weights is not None), width, count, parts, sums)
    return sums.sum(axis=1)


def top_k(X: Array, start: int, queries: Queries, best: TopK) -> None:
    """Merge the rows of X, numbered from `start`, into each query's best neighbours."""
    count, error = len(queries.exact), _relative_error(X)
    for rows in row_tiles(X, X.shape[1] + count):
        tile, norms, scales = _shift_rows(X[rows], queries)
        products, bounds = queries.shifted @ tile.T, search.lower_bounds(queries, norms, error)
        inputs = (X[rows], scales, queries.exact, products, *bounds)
        sizes = (count, *tile.shape, queries.metric, start + rows.start, best.keys.shape[1])
        _launch("top_k", count * WARP, *inputs, *sizes, *best)


def _shift_rows(X: Array, queries: Queries) -> tuple[Array, Array, Array]:
    xp = cupy()
    out = xp.empty(X.shape, X.dtype), xp.empty(len(X), np.float64), xp.empty(len(X), np.float64)
    settings = (queries.metric, search.max_safe_norm(X.dtype))
    _launch("shift_rows", len(X) * WARP, X, queries.origin, *X.shape, *settings, *out)
    return out


def _relative_error(X: Array) -> float:
    """Return the products' error bound, which is larger if the environment enables TF32.

    Either variable lets cuBLAS round float32 factors to 11 bits.
    """
    settings = (os.environ.get(name, "0") for name in ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE"))
    coarse = X.dtype == np.float32 and any(setting not in ("", "0") for setting in settings)
    return search.relative_error(X.shape[1], X.dtype) + TF32_ERROR * coarse


def _launch(name: str, threads: int, X: Array, *arguments: Any) -> None:
    kernel = _module().get_function(f"{name}<{C_TYPES[X.dtype.name]}>")
    kernel(
        (-(-threads // BLOCK_THREADS),), (BLOCK_THREADS,), tuple(map(_as_argument, (X, *arguments)))
    )


def _as_argument(value: Any) -> Any:
    """Convert an argument to the kernel's type, since CuPy passes its bytes without checking."""
    if isinstance(value, int):
        return np.int64(value)
    if isinstance(value, float):
        return np.float64(value)
    return cupy().ascontiguousarray(value)


@cache
def _module() -> Any:
    return cupy().RawModule(code=source(), options=OPTIONS, name_expressions=KERNELS)
