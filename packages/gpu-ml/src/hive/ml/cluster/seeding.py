"""Chooses the centres that a fit starts from."""

import operator
from functools import partial

import numpy as np

from hive.ml.arrays import Floats
from hive.ml.cluster.picking import sample
from hive.ml.kernels import cpu
from hive.ml.partitions import Block, Partitions

ROUNDS = 4
OVERSAMPLING = 2


def random_centres(data: Partitions, count: int, random: np.random.RandomState) -> Floats:
    return _padded(sample(data, count, _seed(random)), count)


def spread_centres(data: Partitions, count: int, random: np.random.RandomState) -> Floats:
    """k-means||: a few passes gather far-flung candidates, and k-means++ chooses among them."""
    candidates = sample(data, 1, _seed(random))
    for _ in range(ROUNDS):
        more = sample(data, OVERSAMPLING * count, _seed(random), away_from=candidates)
        candidates = np.concatenate([candidates, more])
    weights = data.map_reduce(partial(_weight_near, candidates), operator.add)
    return _padded(_greedy_plus_plus(candidates, weights, count, random), count)


def _weight_near(candidates: Floats, block: Block) -> Floats:
    labels, _ = cpu.nearest(block.X, candidates)
    return np.bincount(labels, block.weights, len(candidates)).astype(np.float64)


def _greedy_plus_plus(
    rows: Floats, weights: Floats, count: int, random: np.random.RandomState
) -> Floats:
    """Each step draws a few rows by their cost, and keeps the one that lowers the total most."""
    trials = 4 + 2 * int(np.log(count))
    chosen = [random.choice(len(rows), p=weights / weights.sum())]
    _, distances = cpu.nearest(rows, rows[chosen])
    while len(chosen) < count and (total := weights @ distances) > 0:
        drawn = random.choice(len(rows), trials, p=weights * distances / total)
        costs = weights @ np.minimum(cpu.squared_distances(rows, rows[drawn]), distances[:, None])
        chosen.append(drawn[costs.argmin()])
        distances = np.minimum(distances, cpu.nearest(rows, rows[chosen[-1:]])[1])
    return rows[chosen]


def _padded(centres: Floats, count: int) -> Floats:
    """Data with too few distinct rows gives repeated centres."""
    return np.resize(centres, (count, centres.shape[1]))


def _seed(random: np.random.RandomState) -> int:
    return int(random.randint(2**63, dtype=np.int64))
