"""Picks a few rows out of all the blocks, moving no others."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hive.ml.arrays import Floats
from hive.ml.kernels import cpu
from hive.ml.partitions import Block, Partitions

Picked = tuple[Floats, Floats, Floats]
"""Priorities, highest first, with their rows and the rows' weights."""


def sample(data: Partitions, count: int, seed: int, *, away_from: Floats | None = None) -> Floats:
    """Up to `count` rows without replacement, by weight times squared distance to `away_from`."""
    _, rows, _ = _pick(data, count, partial(_lottery, seed, away_from))
    return rows


def farthest(data: Partitions, count: int, centres: Floats) -> tuple[Floats, Floats]:
    """Up to `count` rows that lie farthest from any centre, and their weights."""
    _, rows, weights = _pick(data, count, partial(_remoteness, centres))
    return rows, weights


def _lottery(seed: int, away_from: Floats | None, block: Block) -> Floats:
    """Each row waits an exponential time at its own rate, and the first to finish win.

    Unlike tossing a coin for each row, this needs no earlier pass to total the rates.
    """
    rates = block.weights
    if away_from is not None:
        rates = rates * cpu.nearest(block.X, away_from)[1]
    return rates / np.maximum(-np.log(block.uniform(seed)), np.finfo(float).eps)


def _remoteness(centres: Floats, block: Block) -> Floats:
    return np.where(block.weights > 0, cpu.nearest(block.X, centres)[1], 0)


def _pick(data: Partitions, count: int, priority: Callable[[Block], Floats]) -> Picked:
    picked: Picked = data.map_reduce(
        partial(_pick_in_block, count, priority), partial(_merge, count)
    )
    return picked


def _pick_in_block(count: int, priority: Callable[[Block], Floats], block: Block) -> Picked:
    return _highest(count, priority(block), block.X, block.weights)


def _merge(count: int, left: Picked, right: Picked) -> Picked:
    return _highest(count, *(np.concatenate(pair) for pair in zip(left, right, strict=True)))


def _highest(count: int, priorities: Floats, rows: Floats, weights: Floats) -> Picked:
    """Of equal priorities the earlier row wins, and a priority of zero never does."""
    bar = np.partition(priorities, -count)[-count] if count < len(priorities) else 0
    contenders = np.flatnonzero((priorities >= bar) & (priorities > 0))
    winners = contenders[np.argsort(-priorities[contenders], kind="stable")[:count]]
    return priorities[winners], rows[winners].astype(np.float64), weights[winners]
