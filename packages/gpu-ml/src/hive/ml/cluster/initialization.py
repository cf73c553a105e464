"""Chooses the initial centres of a k-means fit."""

import numpy as np

from hive.ml.arrays import Array, Floats
from hive.ml.cluster.row_selection import sample_rows
from hive.ml.kernels.distances import cluster_sums, nearest
from hive.ml.kernels.reference import squared_distances
from hive.ml.partitions import Block, BlockDataset, add

ROUNDS = 4
OVERSAMPLING = 2


def draw_seed(random: np.random.RandomState) -> int:
    """Draw a 63-bit seed from a random generator."""
    return int(random.randint(2**63, dtype=np.int64))


def random_centers(count: int, seed: int, data: BlockDataset) -> Floats:
    """Return `count` randomly sampled rows as centres."""
    return _pad_centers(sample_rows(data, count, seed), count)


def kmeans_parallel_centers(count: int, seed: int, data: BlockDataset) -> Floats:
    """Choose centres by k-means||.

    A few passes sample candidates that lie far apart, and k-means++ then chooses among those.
    """
    random = np.random.RandomState(np.random.PCG64(seed))
    candidates = sample_rows(data, 1, draw_seed(random))
    for _ in range(ROUNDS):
        more = sample_rows(data, OVERSAMPLING * count, draw_seed(random), away_from=candidates)
        candidates = np.concatenate([candidates, more])
    weights = data.map_reduce(_candidate_weights, add, candidates)
    return _pad_centers(_greedy_plus_plus(candidates, weights, count, random), count)


def _candidate_weights(block: Block, candidates: Array) -> Array:
    return cluster_sums(block.X, block.weights, candidates, candidates.mean(axis=0))[:, -1].copy()


def _greedy_plus_plus(
    rows: Floats, weights: Floats, count: int, random: np.random.RandomState
) -> Floats:
    """Choose centres among weighted rows by greedy k-means++.

    Each step samples a few rows in proportion to their cost, and keeps the one that lowers the
    total cost most.
    """
    trials = 4 + 2 * int(np.log(count))
    chosen = [random.choice(len(rows), p=weights / weights.sum())]
    _, distances = nearest(rows, rows[chosen])
    while len(chosen) < count and (total := weights @ distances) > 0:
        drawn = random.choice(len(rows), trials, p=weights * distances / total)
        costs = weights @ np.minimum(squared_distances(rows, rows[drawn]), distances[:, None])
        chosen.append(drawn[costs.argmin()])
        distances = np.minimum(distances, nearest(rows, rows[chosen[-1:]])[1])
    return rows[chosen]


def _pad_centers(centers: Floats, count: int) -> Floats:
    """Repeat centres until there are `count`, in case the data has too few distinct rows."""
    return np.resize(centers, (count, centers.shape[1]))
