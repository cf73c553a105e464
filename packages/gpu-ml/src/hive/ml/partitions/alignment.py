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
from hive.ml.partitions.partitioning import Cut, DaskCut, FrameCut, places_of
from hive.ml.partitions.sources import Source
from hive.ml.partitions.targets import Target
from hive.ml.partitions.validation import Place

Weights = Cut | float | None


class Pairing(NamedTuple):
    blocks: engine.Pieces
    lengths: Sequence[int] | None
    """None if only reading the blocks can tell."""
    shuffled: bool


def pair(source: Source, target: Target | None, weights: Weights, *, measure: bool) -> Pairing:
    """Pair the rows.

    Unless told to `measure`, this takes partitions of unknown lengths to be equally long, which
    spares a pass. Making a block raises `UnevenPiecesError` if they are not.
    """
    columns = {"X": source.cut(), "y": target and target.cut, "sample_weight": weights}
    cuts = {name: each for name, each in columns.items() if isinstance(each, Cut)}
    make = partial(make_block, source.dtype, target and target.outline())
    if len(cuts) > 1 and not measure and (joint := _joint(list(cuts.values()))):
        lengths = cuts["X"].known_lengths
        plain = {name: each for name, each in columns.items() if name not in cuts}
        unpack = partial(_joint_block, make, plain, list(cuts))
        places = [Place(partition=number) for number in range(len(joint))]
        rows = zip(places, _places_beside(lengths) or places, joint, strict=True)
        blocks = engine.Pieces([engine.Recipe(unpack, *each) for each in rows])
        return Pairing(blocks, lengths, dask_graphs.has_shuffle(joint[0].dask))
    return _by_position(make, columns, cuts, measure)


def _joint(cuts: Sequence[Cut]) -> Sequence[Any] | None:
    lazy = [cut for cut in cuts if isinstance(cut, DaskCut)]
    if len(lazy) < len(cuts) or not all(cut.may_share_blocks(lazy[0]) for cut in lazy):
        return None
    if isinstance(lazy[0], FrameCut):
        from hive.ml.partitions import dask_expressions

        return dask_expressions.joint_partitions([cut.collection for cut in lazy])
    return dask_graphs.joint_blocks([cut.unoptimised_pieces() for cut in lazy])


def _joint_block(
    make: Any,
    plain: Mapping[str, Any],
    names: Sequence[str],
    place: Place,
    beside: Place,
    pieces: Sequence[Any],
) -> Block:
    block: Block = make(place, beside, **plain, **dict(zip(names, pieces, strict=True)))
    return block


def _by_position(
    make: Any, columns: Mapping[str, Any], cuts: Mapping[str, Cut], measure: bool
) -> Pairing:
    X, *others = cuts.values()
    if others:
        _refuse_shuffled(cuts)
        _refuse_persisted_apart(cuts)
    uneven = [
        name for name, cut in cuts.items() if name != "X" and (measure or not cut.may_match(X))
    ]
    lengths = X.lengths() if uneven else X.known_lengths
    pieces = [
        cuts[name].recut(name, lengths or ())
        if name in uneven
        else (column.pieces if name in cuts else [column] * len(X.pieces))
        for name, column in columns.items()
    ]
    places = places_of(X)
    rows = zip(places, _places_beside(lengths) or places, *pieces, strict=True)
    return Pairing(
        engine.Pieces([engine.Recipe(make, *each) for each in rows]), lengths, X.shuffled
    )


def _refuse_shuffled(cuts: Mapping[str, Cut]) -> None:
    for name, cut in cuts.items():
        if not cut.has_fixed_order:
            other = next(each for each in cuts if each != name)
            raise BadValueError(
                f"The rows of {name} cannot be matched with those of {other}. They come from a "
                "Dask merge, shuffle, sort or groupby, which may give another order each time.",
                remedy="Give columns of one Dask frame, as in fit(df[features], df['y']). Or fix "
                "the order with df = df.persist() before you take arrays or columns from it.",
            )


def _refuse_persisted_apart(cuts: Mapping[str, Cut]) -> None:
    lazy = {name: cut for name, cut in cuts.items() if isinstance(cut, DaskCut)}
    for name, other in combinations(lazy, 2):
        if were_shuffled_apart(lazy[name], lazy[other]):
            raise BadValueError(
                f"The rows of {name} cannot be matched with those of {other}. They were persisted "
                "separately after a Dask merge, shuffle or groupby, and have unrelated orders.",
                remedy="Run df = df.persist() first, and then take the columns from it.",
            )


def _places_beside(lengths: Sequence[int] | None) -> list[Place] | None:
    """Targets and weights may be partitioned otherwise than X, so their rows count throughout."""
    return [Place(start=start) for start in [0, *accumulate(lengths)][:-1]] if lengths else None
