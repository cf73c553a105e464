"""Passes over all the blocks of one data set."""

import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from hive.ml import devices, engine
from hive.ml.errors import BadValueError
from hive.ml.partitions.blocks import Block, UnevenPiecesError, kept, make_block
from hive.ml.partitions.cuts import Cut, cut_of, host_values, is_lazy
from hive.ml.partitions.outputs import RowFunction
from hive.ml.partitions.sources import Source
from hive.ml.partitions.targets import Target
from hive.ml.partitions.values import Place, find_gap

T = TypeVar("T")


class _Tally(NamedTuple):
    result: Any
    has_weight: bool


class Partitions:
    """Rows with their targets and weights, which may each be partitioned in any way."""

    def __init__(self, source: Source, target: Target | None = None, weights: Any = None) -> None:
        self.source, self.target, self.weighted = source, target, weights is not None
        self._weights = _weights(weights)
        self._cut, self._places = source.cut()
        self._lengths = self._cut.known_lengths
        self.starts: Sequence[int] = ()
        """The number of each block's first row, once the data is held."""
        self._checked = False
        self._pieces = self._aligned(trusting=True)

    @property
    def rows(self) -> int:
        """Costs a pass if the data is a Dask frame that is not held."""
        if self._lengths is None:
            self._lengths = self._cut.lengths()
        return sum(self._lengths)

    @property
    def cut(self) -> tuple[Cut, list[Place]]:
        return self._cut, self._places

    def held(self) -> Self:
        """For many passes. What does not fit in memory is read again in each."""
        if self.starts:
            return self
        keep = partial(kept, self.source.device)
        pieces = self._realigning(lambda: self._pieces.hold(keep))
        held = copy.copy(self)
        held._pieces = pieces
        if held._lengths is None:
            job = engine.Job(_length, operator.add)
            held._lengths = held._realigning(lambda: held._pieces.map_reduce(job))
        held.starts = [0, *accumulate(held._lengths or ())][:-1]
        return held

    def on(self, device: str) -> Self:
        moved = copy.copy(self)
        moved.source = copy.copy(self.source)
        moved.source.device = device
        return moved

    def map_reduce(
        self, function: Callable[..., T], combine: Callable[[T, T], T], *given: Any
    ) -> T:
        """Combine `function(block, *given)` of every block that has rows, in order.

        X is searched for values that are not finite only if the result holds one.
        """
        result = devices.to_host(self.map_reduce_on_device(function, combine, *given))
        if not self._checked:
            devices.map_leaves(self._check_unless_finite, result)
        return result

    def map_reduce_on_device(
        self, function: Callable[..., T], combine: Callable[[T, T], T], *given: Any
    ) -> T:
        """Unchecked. If this process has all the blocks, the result stays on its GPU."""
        here = not engine.current_client()
        xp = devices.namespace_for(self.source.device) if here else np
        job = self._job(function, combine, devices.to_device(given, xp))
        tally = self._realigning(lambda: self._pieces.map_reduce(job, serial=xp is not np))
        if tally is None:
            raise BadValueError("X has no rows.")
        if not tally.has_weight:
            raise BadValueError("Every sample weight is zero.")
        result: T = tally.result
        return result

    def gather(self, function: Callable[..., T], *given: Any) -> list[T]:
        return self.map_reduce(partial(_listed, function), operator.add, *given)

    def check(self) -> None:
        """Refuse values that are not finite, naming the first."""
        if not self._checked:
            errors = self.map_reduce_on_device(partial(_gaps, self.source.labels), _first)
            if errors:
                raise errors[0]
            self._checked = True

    def run(self, algorithm: Callable[[Self], T]) -> T:
        """Run an algorithm of many passes next to the data, if that is all in one place."""
        outline = copy.copy(self)
        outline.source = self.source.outline()
        outline.target = self.target and self.target.outline()
        del outline._weights, outline._cut, outline._pieces
        return (
            self._pieces.run(partial(_run, algorithm, outline)) if self.starts else algorithm(self)
        )

    def map_rows(self, function: RowFunction) -> Any:
        return self.source.map_rows(function)

    def map_reduce_later(
        self, function: Callable[..., T], combine: Callable[[T, T], T], queries: Sequence[Any]
    ) -> list[Any]:
        """For each of some delayed `queries`, the delayed result of `map_reduce` given it."""
        tallies = self._pieces.map_reduce_later(self._job(function, combine, ()), queries)
        return [engine.later("found", operator.attrgetter("result"), each) for each in tallies]

    def blocks(self) -> Iterator[Block]:
        """Fetches those that have rows to this process, one at a time."""
        fetched = (self._pieces.fetch(number) for number in range(len(self._pieces)))
        return (block for block in fetched if len(block.X))

    def _job(
        self, function: Callable[..., T], combine: Callable[[T, T], T], given: Any
    ) -> engine.Job:
        visit = partial(_visit, function, given, self.source.device, self.starts)
        return engine.Job(visit, partial(_combine, combine))

    def _check_unless_finite(self, leaf: object) -> None:
        is_inexact = isinstance(leaf, np.ndarray | np.inexact) and leaf.dtype.kind == "f"
        if (is_inexact or isinstance(leaf, float)) and not np.isfinite(leaf).all():  # type: ignore[call-overload]
            self.check()

    def _realigning(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except UnevenPiecesError:
            self._pieces = self._aligned(trusting=False)
            return action()

    def _aligned(self, *, trusting: bool) -> engine.Pieces:
        """Trusting spares a pass when all come from one Dask frame, as they usually do."""
        columns = [
            self._pieces_of("y", self.target and self.target.cut, trusting),
            self._pieces_of("sample_weight", self._weights, trusting),
        ]
        make = partial(make_block, self.source.dtype, self.target and self.target.outline())
        # Targets and weights may be partitioned otherwise than X, so their rows count throughout.
        starts = [0, *accumulate(self._lengths)][:-1] if self._lengths else None
        beside = [Place(start=start) for start in starts] if starts else self._places
        rows = zip(self._places, beside, self._cut.pieces, *columns, strict=True)
        return engine.Pieces([engine.Recipe(make, *each) for each in rows])

    def _pieces_of(self, name: str, cut: Any, trusting: bool) -> Sequence[Any]:
        if cut is None or isinstance(cut, float):
            return [cut] * len(self._places)
        if not (trusting and cut.may_match(self._cut)):
            self._lengths = self._lengths or self._cut.lengths()
            return list(cut.recut(name, self._lengths))
        return list(cut.pieces)


def add(left: T, right: T) -> T:
    """Adds numbers and arrays, and tuples, lists and dataclasses of them field by field."""
    return devices.map_leaves(lambda a, b: None if a is None else a + b, left, right)


def _weights(weights: Any) -> Any:
    """None, one number for all rows, or a cut."""
    if weights is None:
        return None
    weights = weights if is_lazy(weights) else host_values(weights)
    if weights.ndim == 0 and weights.dtype.kind in "biuf":
        return float(weights)
    if weights.ndim != 1:
        raise BadValueError(f"sample_weight must have one dimension, and has {weights.ndim}.")
    return cut_of(weights)


@np.errstate(all="ignore")
def _visit(
    function: Callable[..., Any],
    given: tuple[Any, ...],
    device: str,
    starts: Sequence[int],
    number: int,
    block: Block,
    *more: Any,
) -> _Tally | None:
    if not len(block.X):
        return None
    numbered = replace(block, start=starts[number]) if starts else block
    arguments = devices.to_device((numbered, *given, *more), devices.namespace_for(device))
    return _Tally(function(*arguments), block.has_weight)


@np.errstate(all="ignore")
def _combine(combine: Callable[[Any, Any], Any], left: _Tally, right: _Tally) -> _Tally:
    return _Tally(combine(left.result, right.result), left.has_weight or right.has_weight)


def _run(algorithm: Callable[[Any], T], outline: Partitions, pieces: engine.Pieces) -> T:
    data = copy.copy(outline)
    data._pieces = pieces
    return algorithm(data)


def _length(_: int, block: Block) -> list[int]:
    return [len(block.X)]


def _listed(function: Callable[..., T], *arguments: Any) -> list[T]:
    return [function(*arguments)]


def _gaps(labels: Sequence[object], block: Block) -> list[BadValueError]:
    error = find_gap(block.X, labels, block.place)
    return [error] if error else []


def _first(left: list[T], right: list[T]) -> list[T]:
    return left or right
