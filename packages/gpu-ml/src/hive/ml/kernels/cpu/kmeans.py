"""K-means passes over a block on the CPU, which skip rows that cannot have changed cluster.

This follows Hamerly: a row keeps its label until the centres have moved, in total, as far as its
own centre's lead. The block's cache only saves time. Results are bit-identical without it.
"""

from dataclasses import dataclass

import numpy as np

from hive.ml.arrays import BlockCache, Floats, Indices, Labels
from hive.ml.kernels.cpu.argmin import argmin, measure
from hive.ml.kernels.jit import compiled, read_only

MIN_ROWS_PER_CENTER = 16
"""The fewest rows per centre for which the cache is worth its memory."""


@dataclass
class _Assignment:
    centers: Floats
    labels: Labels
    leads: Floats


@dataclass
class _Totals:
    origin: Floats
    scales: Floats
    labels: Labels
    sums: Floats


def nearest(X: Floats, centers: Floats, cache: BlockCache) -> tuple[Labels, Floats]:
    """Return each row's nearest centre and its squared distance to it."""
    labels = _assign_labels(X, centers, cache)
    return labels, measure(X, centers, labels)


def cluster_sums(
    X: Floats, weights: Floats | None, centers: Floats, origin: Floats, cache: BlockCache
) -> Floats:
    """Return each cluster's weighted sum of `row - origin`, with its weight as the last column."""
    labels, origin = _assign_labels(X, centers, cache), origin.astype(np.float64)
    if weights is None and X.dtype == np.float32 and _is_worth_caching(X, centers):
        return _updated_sums(X, labels, len(centers), origin, cache)
    sums = np.zeros((len(centers), X.shape[1] + 1))
    weights = np.ones(len(X)) if weights is None else weights
    _add_rows(read_only(X), read_only(weights), labels, origin, sums)
    return sums


def _is_worth_caching(X: Floats, centers: Floats) -> bool:
    return len(X) >= MIN_ROWS_PER_CENTER * len(centers)


def _assign_labels(X: Floats, centers: Floats, cache: BlockCache) -> Labels:
    # The entry is removed while in use, so a task that Dask runs twice at once cannot corrupt it.
    known: _Assignment | None = cache.pop("assignment", None)
    centers = centers.astype(np.float64)
    if known and known.centers.shape == centers.shape:
        labels, leads, unsure = known.labels.copy(), known.leads, np.empty(len(X), np.int64)
        unsure = unsure[
            : _shrink_leads(leads, labels, _lead_losses(known.centers, centers), unsure)
        ]
        labels[unsure], leads[unsure] = argmin(X, unsure, centers)
    else:
        labels, leads = argmin(X, np.arange(len(X)), centers)
    if _is_worth_caching(X, centers):
        cache["assignment"] = _Assignment(centers, labels, leads)
    return labels


def _lead_losses(before: Floats, after: Floats) -> Floats:
    """Return the most that each centre's lead can have shrunk: its move plus the longest other."""
    moves = np.linalg.norm(after - before, axis=1) * (1 + 1e-9)
    others = np.full(len(moves), moves.max())
    others[moves.argmax()] = np.delete(moves, moves.argmax()).max(initial=0)
    losses: Floats = moves + others
    return losses


def _updated_sums(
    X: Floats, labels: Labels, count: int, origin: Floats, cache: BlockCache
) -> Floats:
    """Update the cached cluster sums, reading only the rows that changed cluster.

    Values are scaled and rounded to integers, whose sums are exact in any order. That loses 2**-52
    of a column's absolute sum, which is far below the precision of float32 data.
    """
    totals, shape = cache.pop("totals", None), (count, X.shape[1] + 1)
    if not (totals and totals.sums.shape == shape and np.array_equal(totals.origin, origin)):
        sizes = np.zeros(X.shape[1])
        _add_magnitudes(read_only(X), origin, sizes)
        scales = np.ldexp(1.0, 52 - np.frexp(sizes)[1])
        totals = _Totals(origin, scales, np.full(len(X), -1, np.int32), np.zeros(shape))
    _reassign(read_only(X), totals.labels, labels, origin, totals.scales, totals.sums)
    sums: Floats = totals.sums / np.append(totals.scales, 1)
    totals.labels = labels
    cache["totals"] = totals
    return sums


@compiled
def _shrink_leads(leads: Floats, labels: Labels, losses: Floats, unsure: Indices) -> int:
    """Shrink each lead, list the rows whose lead is used up in `unsure`, and count them."""
    count = 0
    for row in range(len(leads)):
        leads[row] -= losses[labels[row]]
        unsure[count] = row
        count += not leads[row] > 0
    return count


@compiled
def _add_rows(X: Floats, weights: Floats, labels: Labels, origin: Floats, sums: Floats) -> None:
    for row in range(len(X)):
        total, weight = sums[labels[row]], weights[row]
        for j in range(len(origin)):
            total[j] += weight * (X[row, j] - origin[j])
        total[len(origin)] += weight


@compiled
def _add_magnitudes(X: Floats, origin: Floats, sizes: Floats) -> None:
    for row in range(len(X)):
        for j in range(len(origin)):
            sizes[j] += abs(X[row, j] - origin[j])


@compiled
def _reassign(
    X: Floats, before: Labels, after: Labels, origin: Floats, scales: Floats, sums: Floats
) -> None:
    for row in range(len(X)):
        if before[row] == after[row]:
            continue
        for label, sign in ((np.int64(before[row]), -1.0), (np.int64(after[row]), 1.0)):
            if label >= 0:
                total = sums[label]
                for j in range(len(origin)):
                    total[j] += sign * np.rint((X[row, j] - origin[j]) * scales[j])
                total[len(origin)] += sign
