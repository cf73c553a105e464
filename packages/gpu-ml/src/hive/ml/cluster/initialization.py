"""Chooses the centres that a fit starts from."""

import numpy as np

from hive.ml.arrays import Array, Floats
from hive.ml.cluster.row_selection import sample
from hive.ml.kernels.distances import cluster_sums, nearest
from hive.ml.kernels.reference import squared_distances
from hive.ml.partitions import Block, Partitions, add

ROUNDS = 4
OVERSAMPLING = 2


def seed_from(random: np.random.RandomState) -> int:
    return int(random.randint(2**63, dtype=np.int64))


def random_centres(count: int, seed: int, data: Partitions) -> Floats:
    return _padded(sample(data, count, seed), count)


def spread_centres(count: int, seed: int, data: Partitions) -> Floats:
    """k-means||: a few passes gather far-flung candidates, and k-means++ chooses among them."""
    random = np.random.RandomState(np.random.PCG64(seed))
    candidates = sample(data, 1, seed_from(random))
    for _ in range(ROUNDS):
        more = sample(data, OVERSAMPLING * count, seed_from(random), away_from=candidates)
        candidates = np.concatenate([candidates, more])
    weights = data.map_reduce(_weight_near, add, candidates)
    return _padded(_greedy_plus_plus(candidates, weights, count, random), count)


def _weight_near(block: Block, candidates: Array) -> Array:
    return cluster_sums(block.X, block.weights, candidates, candidates.mean(axis=0))[:, -1].copy()


def _greedy_plus_plus(
    rows: Floats, weights: Floats, count: int, random: np.random.RandomState
) -> Floats:
    """Each step draws a few rows by their cost, and keeps the one that lowers the total most."""
    trials = 4 + 2 * int(np.log(count))
    chosen = [random.choice(len(rows), p=weights / weights.sum())]
    _, distances = nearest(rows, rows[chosen])
    while len(chosen) < count and (total := weights @ distances) > 0:
        drawn = random.choice(len(rows), trials, p=weights * distances / total)
        costs = weights @ np.minimum(squared_distances(rows, rows[drawn]), distances[:, None])
        chosen.append(drawn[costs.argmin()])
        distances = np.minimum(distances, nearest(rows, rows[chosen[-1:]])[1])
    return rows[chosen]


def _padded(centres: Floats, count: int) -> Floats:
    """Data with too few distinct rows gives repeated centres."""
    return np.resize(centres, (count, centres.shape[1]))
