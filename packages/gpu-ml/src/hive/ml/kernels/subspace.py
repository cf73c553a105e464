"""Projects wide rows onto a few directions to speed up a search, which stays exact.

Real data such as images varies mostly along a few directions. A projected row has its coordinates
along those, plus one more for the length of the remainder. By the Cauchy-Schwarz inequality, the
product of two projected rows is never less than that of the originals, so it still gives a lower
bound on their key.
"""

import numpy as np

from hive.ml.arrays import Floats
from hive.ml.kernels import queries as search
from hive.ml.kernels.queries import Metric, Queries, squared_lengths

SAMPLE_ROWS = 768
MIN_WIDTH = 192
MIN_MULTIPLICATIONS = 2**35
"""A smaller search is over before the search for directions has paid off."""
WIDTHS = (32, 64, 96, 128, 192, 256)
EXACT_PAIR_COST = 30
"""The cost of one pair in float64, in pairs of a matrix product. It allows for a loose start."""


def project_if_faster(queries: Queries, rows: int) -> Queries:
    """Add a projection to the queries if that would speed up a search among `rows` rows.

    The queries serve as a sample of the searched rows.
    """
    count, width = queries.shifted.shape
    is_large = (
        count >= 2 * SAMPLE_ROWS
        and width >= MIN_WIDTH
        and count * width * rows >= MIN_MULTIPLICATIONS
    )
    if not is_large or queries.metric == Metric.INNER_PRODUCT or np.isinf(queries.norms).any():
        return queries
    sample = queries.shifted[:: count // (2 * SAMPLE_ROWS)][: 2 * SAMPLE_ROWS].astype(np.float64)
    widths = [size for size in WIDTHS if size <= width // 2]
    directions = _principal_directions(sample[::2], widths[-1])
    costs = {
        size: size * (1 + width / count) + EXACT_PAIR_COST * width * share
        for size, share in zip(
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
    """Project the rows, rounding the remainder's length up by its largest possible error."""
    short = np.empty((len(rows), basis.shape[1] + 1), rows.dtype)
    short[:, :-1] = rows @ basis
    rest = norms * (1 + relative_error(basis)) - squared_lengths(short[:, :-1])
    short[:, -1] = np.sqrt(np.maximum(rest, 0) + np.finfo(rows.dtype).tiny)
    return short


def relative_error(basis: Floats) -> float:
    """Return the relative error bound of a product of rows that were projected on `basis`."""
    width, directions = basis.shape
    return float(2 * (1 + np.sqrt(directions))) * search.relative_error(width, basis.dtype)


def _principal_directions(sample: Floats, count: int) -> Floats:
    """Approximate the principal directions of a sample, the strongest first."""
    span = np.linalg.qr(sample.T @ (sample @ sample[:count].T))[0]
    along = sample @ span
    directions: Floats = span @ np.linalg.eigh(along.T @ along)[1][:, ::-1]
    return directions


def _unpruned_shares(sample: Floats, directions: Floats, widths: list[int]) -> list[float]:
    """Return, for each width, the fraction of pairs that the projection cannot rule out."""
    norms = squared_lengths(sample)
    halves = norms[:, None] / 2 + norms / 2
    np.fill_diagonal(halves, np.inf)
    thresholds = (halves - sample @ sample.T).min(axis=1, keepdims=True)
    shorts = (project_rows(sample, norms, directions[:, : width - 1]) for width in widths)
    return [float(np.mean(halves - short @ short.T <= thresholds)) for short in shorts]
