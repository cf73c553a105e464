"""Finds the top components, exactly from a summary or by randomized iteration on large data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from sklearn.utils import check_random_state

from hive.ml.arrays import Floats
from hive.ml.engine import one_blas_thread
from hive.ml.errors import BadValueError
from hive.ml.factorizations import QR, SVD
from hive.ml.partitions import BlockDataset
from hive.ml.summaries import MAX_NARROW_WIDTH, Summary, SummaryCache, column_squares, gram_times

EPSILON = float(np.finfo(np.float64).eps)

ComponentCount = int | Callable[[Floats, int], int]
"""The number of components, or a function of all squared singular values and the row count."""


class Components(NamedTuple):
    """The top components of some data.

    `squares` is the sum of squares along each direction about the origin, and `scatter` is the same
    about the mean.
    """

    rows: int
    mean: Floats
    directions: Floats
    squares: Floats
    scatter: Floats
    total_scatter: float


class RandomizedOptions(NamedTuple):
    """The settings of the randomized solver, for data too tall and wide for a summary."""

    iterations: int
    oversamples: int
    random_state: Any


def top_components(
    data: BlockDataset,
    count: ComponentCount,
    *,
    centered: bool,
    randomized: RandomizedOptions | None,
) -> Components:
    """Return the top components, using the randomized solver only if the data is very large."""
    summaries = SummaryCache(data)
    if randomized and isinstance(count, int) and summaries.width > MAX_NARROW_WIDTH:
        smaller = min(summaries.data.rows, summaries.width)
        if smaller > MAX_NARROW_WIDTH and count < smaller / 4:
            with one_blas_thread:
                return _flip_signs(_solve_randomized(summaries.data, count, centered, randomized))
    with summaries.solver_threads():
        return _flip_signs(_solve_exact(summaries, count, centered))


def _solve_exact(summaries: SummaryCache, count: ComponentCount, centered: bool) -> Components:
    for gram in summaries.grams():
        components, error = _from_gram(gram, count, centered)
        # This leaves four correct digits of the smallest variance in float32, and eight in float64.
        if (error <= components.squares * summaries.epsilon**0.5 / 4).all():
            return components
    return _from_factor(summaries.factor, count, centered)


def _from_gram(summary: Summary, count: ComponentCount, centered: bool) -> tuple[Components, float]:
    """Return the components of a Gram matrix, and a bound on their squares' rounding error."""
    gram, width = summary.gram(centered=centered), len(summary.mean)
    if isinstance(count, int) and count < width / 4:
        squares, directions = linalg.eigh(gram, subset_by_index=(width - count - 1, width - 1))
    else:
        squares, directions = np.linalg.eigh(gram)
    squares, total = np.maximum(squares[::-1], 0), float(np.trace(summary.values))
    kept = _resolve_count(count, squares, summary)
    directions = directions[:, ::-1][:, :kept].T
    scatter = squares[:kept] if centered else (directions @ summary.values * directions).sum(axis=1)
    error = summary.epsilon * min(squares[0], total) + EPSILON * squares[0]
    return Components(summary.rows, summary.mean, directions, squares[:kept], scatter, total), error


def _from_factor(summary: Summary, count: ComponentCount, centered: bool) -> Components:
    svd = SVD(summary.factor(centered=centered))
    kept = _resolve_count(count, svd.values**2, summary)
    directions, squares = svd.right(kept).T, svd.values[:kept] ** 2
    scatter = squares if centered else ((directions @ summary.values.T) ** 2).sum(axis=1)
    total = float(np.einsum("ij,ij->", summary.values, summary.values))
    return Components(summary.rows, summary.mean, directions, squares, scatter, total)


def _solve_randomized(
    data: BlockDataset, count: int, centered: bool, randomized: RandomizedOptions
) -> Components:
    """Find the components by subspace iteration from a random basis, with one pass per step."""
    spread = column_squares(data)
    offset = spread.mean * (0 if centered else spread.weight**0.5)
    size = (len(offset), min(count + randomized.oversamples, len(offset)))
    image = check_random_state(randomized.random_state).normal(size=size)
    for _ in range(randomized.iterations + 2):
        basis = QR(image).q_times(np.eye(size[1]))
        centered_image = gram_times(data, spread.mean, basis)
        image = centered_image + np.outer(offset, offset @ basis)
    squares, rotation = np.linalg.eigh(basis.T @ image)
    squares, rotation = np.maximum(squares[::-1][:count], 0), rotation[:, ::-1][:, :count]
    directions = (basis @ rotation).T
    scatter = np.maximum((directions * (centered_image @ rotation).T).sum(axis=1), 0)
    return Components(
        spread.rows, spread.mean, directions, squares, scatter, float(spread.values.sum())
    )


def _resolve_count(count: ComponentCount, squares: Floats, summary: Summary) -> int:
    rows, width = summary.rows, len(summary.mean)
    if not isinstance(count, int):
        return count(squares[:rows], rows)
    if count > min(rows, width):
        raise BadValueError(
            f"n_components={count} is more than X's rows (n_samples={rows}) or columns "
            f"(n_features={width}).",
            remedy=f"Use at most {min(rows, width)}.",
        )
    return count


def _flip_signs(components: Components) -> Components:
    """Make each direction's largest entry positive, as scikit-learn does."""
    largest = np.abs(components.directions).argmax(axis=1, keepdims=True)
    signs = np.sign(np.take_along_axis(components.directions, largest, axis=1))
    return components._replace(directions=np.multiply(components.directions, signs, order="C"))
