"""The axes along which data is longest: from a summary, or by iteration if that is too large."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from sklearn.utils import check_random_state

from hive.ml.arrays import Floats
from hive.ml.engine import one_blas_thread
from hive.ml.errors import BadValueError
from hive.ml.factorizations import QR, SVD
from hive.ml.partitions import Partitions
from hive.ml.summaries import NARROW, Summaries, Summary, column_squares, gram_times

EPSILON = float(np.finfo(np.float64).eps)

Count = int | Callable[[Floats, int], int]
"""How many axes to keep, or a function of all their squared lengths and the number of rows."""


class Axes(NamedTuple):
    """Sums of squares are along each axis about the origin, and `scatter` about the mean."""

    rows: int
    mean: Floats
    directions: Floats
    squares: Floats
    scatter: Floats
    total_scatter: float


class Sketch(NamedTuple):
    """How to iterate, on data with too many rows and columns for a summary."""

    iterations: int
    oversamples: int
    random_state: Any


def longest_axes(data: Partitions, count: Count, *, centred: bool, sketch: Sketch | None) -> Axes:
    summaries = Summaries(data)
    if sketch and isinstance(count, int) and summaries.width > NARROW:
        smaller = min(summaries.data.rows, summaries.width)
        if smaller > NARROW and count < smaller / 4:
            with one_blas_thread:
                return _signed(_by_iteration(summaries.data, count, centred, sketch))
    with summaries.solving():
        return _signed(_exactly(summaries, count, centred))


def _exactly(summaries: Summaries, count: Count, centred: bool) -> Axes:
    for gram in summaries.grams():
        axes, error = _from_gram(gram, count, centred)
        # That leaves four digits of the smallest variance in float32, and eight in float64.
        if (error <= axes.squares * summaries.epsilon**0.5 / 4).all():
            return axes
    return _from_factor(summaries.factor, count, centred)


def _from_gram(summary: Summary, count: Count, centred: bool) -> tuple[Axes, float]:
    """Also how far rounding may have moved any sum of squares."""
    gram, width = summary.gram(centred=centred), len(summary.mean)
    if isinstance(count, int) and count < width / 4:
        squares, directions = linalg.eigh(gram, subset_by_index=(width - count - 1, width - 1))
    else:
        squares, directions = np.linalg.eigh(gram)
    squares, total = np.maximum(squares[::-1], 0), float(np.trace(summary.values))
    kept = _kept(count, squares, summary)
    directions = directions[:, ::-1][:, :kept].T
    scatter = squares[:kept] if centred else (directions @ summary.values * directions).sum(axis=1)
    error = summary.epsilon * min(squares[0], total) + EPSILON * squares[0]
    return Axes(summary.rows, summary.mean, directions, squares[:kept], scatter, total), error


def _from_factor(summary: Summary, count: Count, centred: bool) -> Axes:
    svd = SVD(summary.factor(centred=centred))
    kept = _kept(count, svd.values**2, summary)
    directions, squares = svd.right(kept).T, svd.values[:kept] ** 2
    scatter = squares if centred else ((directions @ summary.values.T) ** 2).sum(axis=1)
    total = float(np.einsum("ij,ij->", summary.values, summary.values))
    return Axes(summary.rows, summary.mean, directions, squares, scatter, total)


def _by_iteration(data: Partitions, count: int, centred: bool, sketch: Sketch) -> Axes:
    """Subspace iteration from a random basis. Each step is one pass."""
    spread = column_squares(data)
    offset = spread.mean * (0 if centred else spread.weight**0.5)
    size = (len(offset), min(count + sketch.oversamples, len(offset)))
    image = check_random_state(sketch.random_state).normal(size=size)
    for _ in range(sketch.iterations + 2):
        basis = QR(image).q_times(np.eye(size[1]))
        centred_image = gram_times(data, spread.mean, basis)
        image = centred_image + np.outer(offset, offset @ basis)
    squares, turn = np.linalg.eigh(basis.T @ image)
    squares, turn = np.maximum(squares[::-1][:count], 0), turn[:, ::-1][:, :count]
    directions = (basis @ turn).T
    scatter = np.maximum((directions * (centred_image @ turn).T).sum(axis=1), 0)
    return Axes(spread.rows, spread.mean, directions, squares, scatter, float(spread.values.sum()))


def _kept(count: Count, squares: Floats, summary: Summary) -> int:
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


def _signed(axes: Axes) -> Axes:
    """As in scikit-learn, each direction's largest entry is positive."""
    largest = np.abs(axes.directions).argmax(axis=1, keepdims=True)
    signs = np.sign(np.take_along_axis(axes.directions, largest, axis=1))
    return axes._replace(directions=np.multiply(axes.directions, signs, order="C"))
