"""Lloyd's iteration. Only centres go out to the blocks, and only sums come back."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hive.ml.arrays import Array, Floats, Labels
from hive.ml.cluster.row_selection import farthest
from hive.ml.devices import namespace, to_device, to_host
from hive.ml.kernels import reference
from hive.ml.kernels.distances import cluster_sums, nearest
from hive.ml.partitions import Block, Partitions, add
from hive.ml.summaries import column_squares

log = logging.getLogger("hive")

Start = Floats | Callable[[Partitions], Floats]


class Plan(NamedTuple):
    max_iter: int
    tol: float
    verbose: bool
    wants_labels: bool


class Fit(NamedTuple):
    centres: Floats
    inertia: float
    iterations: int
    clusters_with_rows: int
    labels: list[Labels]
    """For each block, if the plan wants them."""


class _Outcome(NamedTuple):
    inertia: Array
    occupied: Array
    labels: list[Array]


def best_fit(plan: Plan, starts: Sequence[Start], data: Partitions) -> Fit:
    spread = column_squares(data, data.source.dtype)
    plan = plan._replace(tol=plan.tol * float(spread.values.mean()) / spread.weight)
    fits = (_refine(plan, data, s(data) if callable(s) else s, spread.mean) for s in starts)
    return min(fits, key=lambda fit: fit.inertia)


def inertia(data: Partitions, centres: Floats) -> float:
    return float(data.map_reduce(_outcome, _join, centres, False).inertia)


def label(X: Array, centres: Array) -> Array:
    return nearest(X, centres)[0]


def distances(X: Array, centres: Array) -> Array:
    return namespace(X).sqrt(reference.squared_distances(X, centres))


def _refine(plan: Plan, data: Partitions, start: Floats, origin: Floats) -> Fit:
    steps = _iterate(data, start, origin)
    for count in range(1, plan.max_iter + 1):
        centres, move = next(steps)
        if plan.verbose:
            log.info("Iteration %d moved the centres by %.6g.", count, move)
        if move <= plan.tol:
            break
    centres = to_host(centres).astype(data.source.dtype)
    outcome = data.map_reduce(_outcome, _join, centres, plan.wants_labels)
    filled = int(np.count_nonzero(outcome.occupied))
    return Fit(centres, float(outcome.inertia), count, filled, outcome.labels)


def _iterate(data: Partitions, centres: Array, origin: Array) -> Iterator[tuple[Array, float]]:
    """Give ever better centres, each time with the squared distance that they moved.

    Sums are taken about a fixed `origin`, so that once no row changes its cluster they repeat
    bit for bit, and the move is exactly zero. With all rows on one GPU the centres stay there,
    and the host reads only the two numbers that decide what to do next.
    """
    while True:
        sums = data.map_reduce_on_device(_sums, add, centres, origin)
        xp = namespace(sums)
        centres, origin = to_device((centres, origin), xp)
        moved, signals = _means(sums, centres, origin)
        move, least_weight = to_host(signals)
        if not least_weight:
            sums = to_device(_refilled(data, *to_host((sums, centres, origin))), xp)
            moved, signals = _means(sums, centres, origin)
            move, _ = to_host(signals)
        yield moved, float(move)
        centres = moved


@np.errstate(divide="ignore", invalid="ignore")
def _means(sums: Array, centres: Array, origin: Array) -> tuple[Array, Array]:
    xp, weights = namespace(sums), sums[:, -1:]
    moved = xp.where(weights > 0, origin + sums[:, :-1] / weights, centres)
    return moved, xp.stack([xp.square(moved - centres).sum(), weights.min()])


def _refilled(data: Partitions, sums: Floats, centres: Floats, origin: Floats) -> Floats:
    """Each empty cluster takes over one of the rows that are worst served."""
    sums, empty = sums.copy(), np.flatnonzero(sums[:, -1] == 0)
    rows, weights = farthest(data, len(empty), centres)
    donors = reference.squared_distances(rows, centres).argmin(axis=1)
    for cluster, donor, row, weight in zip(empty, donors, rows, weights, strict=False):
        sums[cluster] = weight * np.append(row - origin, 1)
        sums[donor] -= sums[cluster]
    return sums


def _sums(block: Block, centres: Array, origin: Array) -> Array:
    return cluster_sums(block.X, block.weights, centres, origin, block.notes)


def _outcome(block: Block, centres: Array, wants_labels: bool) -> _Outcome:
    labels, squared = nearest(block.X, centres, block.notes)
    weights, count = block.weights, len(centres)
    # A row without weight marks a spare cluster at the end.
    marks = block.xp.zeros(count + 1, np.int64)
    marks[labels if weights is None else block.xp.where(weights > 0, labels, count)] = 1
    total = squared.sum() if weights is None else (squared * weights).sum()
    return _Outcome(total, marks[:count], [labels] if wants_labels else [])


def _join(left: _Outcome, right: _Outcome) -> _Outcome:
    return _Outcome(*(a + b for a, b in zip(left, right, strict=True)))
