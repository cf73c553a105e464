"""Pairs each row of X with its own target and weight, or refuses to.

Collections that are computed from one Dask frame or array are evaluated together, one task for
each block. Anything else pairs by position, which needs an order that is the same every time.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, combinations
from typing import Any, NamedTuple

from hive.ml import engine
from hive.ml.errors import BadValueError
from hive.ml.partitions import dask_graphs
from hive.ml.partitions.blocks import Block, make_block
from hive.ml.partitions.dask_persisted import were_shuffled_apart
from hive.ml.partitions.partitioning import (
    DaskPartitioning,
    FramePartitioning,
    Partitioning,
    offsets_of,
)
from hive.ml.partitions.sources import Source
from hive.ml.partitions.targets import Target
from hive.ml.partitions.validation import RowOffset

Weights = Partitioning | float | None


class AlignedBlocks(NamedTuple):
    """The blocks of a dataset, their lengths, and whether a Dask shuffle produced them."""

    blocks: engine.Partitions
    lengths: Sequence[int] | None
    """The rows in each block, or None if only reading the blocks can tell."""
    shuffled: bool


def align_rows(
    source: Source, target: Target | None, weights: Weights, *, measure: bool
) -> AlignedBlocks:
    """Pair the rows of X with their targets and weights, as blocks.

    Unless `measure` is true, partitions of unknown length are assumed to match, which saves a pass.
    If they do not, making a block raises `UnevenPartitionsError`.
    """
    columns = {
        "X": source.partitioning(),
        "y": target and target.partitioning,
        "sample_weight": weights,
    }
    partitionings = {
        name: value for name, value in columns.items() if isinstance(value, Partitioning)
    }
    make = partial(make_block, source.dtype, target and target.without_data())
    if (
        len(partitionings) > 1
        and not measure
        and (joint := _joint_tasks(list(partitionings.values())))
    ):
        lengths = partitionings["X"].known_lengths
        plain = {name: value for name, value in columns.items() if name not in partitionings}
        unpack = partial(_joint_block, make, plain, list(partitionings))
        offsets = [RowOffset(partition=number) for number in range(len(joint))]
        rows = zip(offsets, _global_offsets(lengths) or offsets, joint, strict=True)
        blocks = engine.Partitions([engine.PartitionRecipe(unpack, *value) for value in rows])
        return AlignedBlocks(blocks, lengths, dask_graphs.has_shuffle(joint[0].dask))
    return _align_by_position(make, columns, partitionings, measure)


def _joint_tasks(partitionings: Sequence[Partitioning]) -> Sequence[Any] | None:
    lazy = [
        partitioning for partitioning in partitionings if isinstance(partitioning, DaskPartitioning)
    ]
    if len(lazy) < len(partitionings) or not all(
        partitioning.may_share_blocks(lazy[0]) for partitioning in lazy
    ):
        return None
    if isinstance(lazy[0], FramePartitioning):
        from hive.ml.partitions import dask_expressions

        return dask_expressions.joint_partitions([partitioning.collection for partitioning in lazy])
    return dask_graphs.joint_blocks(
        [partitioning.unoptimised_partitions() for partitioning in lazy]
    )


def _joint_block(
    make: Any,
    plain: Mapping[str, Any],
    names: Sequence[str],
    offset: RowOffset,
    target_offset: RowOffset,
    partitions: Sequence[Any],
) -> Block:
    block: Block = make(offset, target_offset, **plain, **dict(zip(names, partitions, strict=True)))
    return block


def _align_by_position(
    make: Any, columns: Mapping[str, Any], partitionings: Mapping[str, Partitioning], measure: bool
) -> AlignedBlocks:
    X, *others = partitionings.values()
    if others:
        _check_fixed_order(partitionings)
        _check_persisted_together(partitionings)
    uneven = [
        name
        for name, partitioning in partitionings.items()
        if name != "X" and (measure or not partitioning.may_match(X))
    ]
    lengths = X.lengths() if uneven else X.known_lengths
    partitions = [
        partitionings[name].repartition(name, lengths or ())
        if name in uneven
        else (column.partitions if name in partitionings else [column] * len(X.partitions))
        for name, column in columns.items()
    ]
    offsets = offsets_of(X)
    rows = zip(offsets, _global_offsets(lengths) or offsets, *partitions, strict=True)
    return AlignedBlocks(
        engine.Partitions([engine.PartitionRecipe(make, *inputs) for inputs in rows]),
        lengths,
        X.shuffled,
    )


def _check_fixed_order(partitionings: Mapping[str, Partitioning]) -> None:
    for name, partitioning in partitionings.items():
        if not partitioning.has_fixed_order:
            other = next(candidate for candidate in partitionings if candidate != name)
            raise BadValueError(
                f"The rows of {name} cannot be matched with those of {other}. They come from a "
                "Dask merge, shuffle, sort or groupby, which may give another order each time.",
                remedy="Give columns of one Dask frame, as in fit(df[features], df['y']). Or fix "
                "the order with df = df.persist() before you take arrays or columns from it.",
            )


def _check_persisted_together(partitionings: Mapping[str, Partitioning]) -> None:
    lazy = {
        name: partitioning
        for name, partitioning in partitionings.items()
        if isinstance(partitioning, DaskPartitioning)
    }
    for name, other in combinations(lazy, 2):
        if were_shuffled_apart(lazy[name], lazy[other]):
            raise BadValueError(
                f"The rows of {name} cannot be matched with those of {other}. They were persisted "
                "separately after a Dask merge, shuffle or groupby, and have unrelated orders.",
                remedy="Run df = df.persist() first, and then take the columns from it.",
            )


def _global_offsets(lengths: Sequence[int] | None) -> list[RowOffset] | None:
    """Return each block's offset in the whole dataset.

    Targets and weights may be partitioned differently from X, so messages number their rows from
    the very first.
    """
    return [RowOffset(start=start) for start in [0, *accumulate(lengths)][:-1]] if lengths else None
