"""The mean and variance of every column, in one pass that a large offset cannot spoil."""

from dataclasses import dataclass

import numpy as np

from hive.ml.arrays import Floats
from hive.ml.kernels import cpu
from hive.ml.partitions import Block, Partitions


@dataclass(frozen=True)
class Moments:
    """The mean and scatter count each row once, whatever its weight. They may overflow."""

    rows: int
    total_weight: float
    mean: Floats
    scatter: Floats

    @property
    def variance(self) -> Floats:
        return self.scatter / self.rows


def moments(data: Partitions) -> Moments:
    return data.map_reduce(_of_block, _merge)


@np.errstate(over="ignore", invalid="ignore")
def _of_block(block: Block) -> Moments:
    return Moments(len(block.X), float(block.weights.sum()), *cpu.mean_and_scatter(block.X))


@np.errstate(over="ignore", invalid="ignore")
def _merge(left: Moments, right: Moments) -> Moments:
    rows, gap = left.rows + right.rows, right.mean - left.mean
    return Moments(
        rows,
        left.total_weight + right.total_weight,
        left.mean + gap * (right.rows / rows),
        left.scatter + right.scatter + gap**2 * (left.rows * right.rows / rows),
    )
