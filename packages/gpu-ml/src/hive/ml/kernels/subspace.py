"""Shortens wide rows for a search, which stays exact.

Real data such as images varies mostly along a few directions. Keep a row's coordinates along
those, and as one more the length of the rest. By Cauchy and Schwarz the product of two such
short rows is never less than that of the long ones, so it still gives a floor under their key.
"""

import numpy as np

from hive.ml.arrays import Floats
from hive.ml.kernels import queries as search
from hive.ml.kernels.queries import Metric, Queries, squared_lengths

SAMPLE_ROWS = 768
MIN_WIDTH = 192
MIN_MULTIPLICATIONS = 2**35
"""Multiplications. A smaller search is over before looking for directions has paid."""
WIDTHS = (32, 64, 96, 128, 192, 256)
EXACT_PAIR_COST = 30
"""Of one pair in float64, in pairs of a matrix product. It allows for the first, loose bars."""


def project_if_faster(queries: Queries, rows: int) -> Queries:
    """For a search among this many rows. The queries stand in for those."""
    count, width = queries.shifted.shape
    is_large = (
        count >= 2 * SAMPLE_ROWS
        and width >= MIN_WIDTH
        and count * width * rows >= MIN_MULTIPLICATIONS
    )
    if not is_large or queries.metric == Metric.INNER_PRODUCT or np.isinf(queries.norms).any():
        return queries
    sample = queries.shifted[:: count // (2 * SAMPLE_ROWS)][: 2 * SAMPLE_ROWS].astype(np.float64)
    widths = [each for each in WIDTHS if each <= width // 2]
    directions = _principal_directions(sample[::2], widths[-1])
    costs = {
        each: each * (1 + width / count) + EXACT_PAIR_COST * width * share
        for each, share in zip(
            widths, _unpruned_shares(sample[1::2], directions, widths), strict=True
        )
    }
    fastest = min(costs, key=costs.__getitem__)
    if costs[fastest] > 0.8 * width:
        return queries
    return _with_basis(queries, directions[:, : fastest - 1])


def _with_basis(queries: Queries, directions: Floats) -> Queries:
    basis = np.ascontiguousarray(directions, queries.shifted.dtype)
    return queries._replace(
        basis=basis, projected=project_rows(queries.shifted, queries.norms, basis)
    )


def project_rows(rows: Floats, norms: Floats, basis: Floats) -> Floats:
    """The length of the rest is rounded up by all that rounding could have taken from it."""
    short = np.empty((len(rows), basis.shape[1] + 1), rows.dtype)
    short[:, :-1] = rows @ basis
    rest = norms * (1 + relative_error(basis)) - squared_lengths(short[:, :-1])
    short[:, -1] = np.sqrt(np.maximum(rest, 0) + np.finfo(rows.dtype).tiny)
    return short


def relative_error(basis: Floats) -> float:
    width, directions = basis.shape
    return float(2 * (1 + np.sqrt(directions))) * search.relative_error(width, basis.dtype)


def _principal_directions(sample: Floats, count: int) -> Floats:
    """Close to the principal axes, the strongest first."""
    span = np.linalg.qr(sample.T @ (sample @ sample[:count].T))[0]
    along = sample @ span
    directions: Floats = span @ np.linalg.eigh(along.T @ along)[1][:, ::-1]
    return directions


def _unpruned_shares(sample: Floats, directions: Floats, widths: list[int]) -> list[float]:
    """For each width, the share of pairs that it cannot tell from a row's nearest neighbour."""
    norms = squared_lengths(sample)
    halves = norms[:, None] / 2 + norms / 2
    np.fill_diagonal(halves, np.inf)
    thresholds = (halves - sample @ sample.T).min(axis=1, keepdims=True)
    shorts = (project_rows(sample, norms, directions[:, : width - 1]) for width in widths)
    return [float(np.mean(halves - short @ short.T <= thresholds)) for short in shorts]
