"""Selects a few rows from all the blocks, without transferring the other rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hive.ml.arrays import Array, Floats
from hive.ml.devices import namespace
from hive.ml.kernels.distances import nearest
from hive.ml.partitions import Block, BlockDataset


class _Selection(NamedTuple):
    """The selected rows and their weights, in order of descending priority."""

    priorities: Array
    rows: Array
    weights: Array


def sample_rows(
    data: BlockDataset, count: int, seed: int, *, away_from: Floats | None = None
) -> Floats:
    """Sample up to `count` rows without replacement.

    A row's chance is proportional to its weight, times its squared distance to the nearest of
    `away_from` if that is given.
    """
    rows: Floats = _select(data, count, _random_priorities, seed, away_from).rows
    return rows


def farthest_rows(data: BlockDataset, count: int, centers: Floats) -> tuple[Floats, Floats]:
    """Return up to `count` rows that lie farthest from any centre, and their weights."""
    _, rows, weights = _select(data, count, _distance_priorities, centers)
    return rows, weights


def _random_priorities(block: Block, weights: Array, seed: int, away_from: Array | None) -> Array:
    """Return random priorities whose top rows are a weighted sample.

    Each row draws an exponential waiting time at its own rate, and the shortest times win. Unlike
    tossing a coin for each row, this needs no earlier pass to add up the rates.
    """
    rates = weights if away_from is None else weights * nearest(block.X, away_from)[1]
    return rates / -block.xp.log(block.uniform(seed))


def _distance_priorities(block: Block, weights: Array, centers: Array) -> Array:
    return block.xp.where(weights > 0, nearest(block.X, centers)[1], 0.0)


def _select(
    data: BlockDataset, count: int, priority: Callable[..., Array], *args: Any
) -> _Selection:
    """Select the `count` rows with the highest priority, leaving out those with priority zero."""
    picked = data.map_reduce(
        partial(_select_in_block, count, priority), partial(_merge, count), *args
    )
    return _Selection(*(part[picked.priorities > 0] for part in picked))


def _select_in_block(
    count: int, priority: Callable[..., Array], block: Block, *args: Any
) -> _Selection:
    weights = block.xp.ones(len(block.X)) if block.weights is None else block.weights
    return _top_rows(count, priority(block, weights, *args), block.X, weights)


def _merge(count: int, left: _Selection, right: _Selection) -> _Selection:
    xp = namespace(left.rows)
    return _top_rows(count, *(xp.concatenate(pair) for pair in zip(left, right, strict=True)))


def _top_rows(count: int, priorities: Array, rows: Array, weights: Array) -> _Selection:
    """Return the `count` rows with the highest priority. The earlier row wins a tie."""
    xp = namespace(rows)
    if xp is np and count < len(rows):
        # A GPU sorts everything faster than it can tell the host how many contenders there are.
        contenders = np.flatnonzero(priorities >= np.partition(priorities, -count)[-count])
        priorities, rows, weights = priorities[contenders], rows[contenders], weights[contenders]
    winners = xp.argsort(-priorities, kind="stable")[:count]
    return _Selection(priorities[winners], rows[winners].astype(np.float64), weights[winners])
