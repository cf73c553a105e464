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
from hive.ml.partitions.alignment import Weights, pair
from hive.ml.partitions.blocks import Block, UnevenPiecesError, kept
from hive.ml.partitions.fingerprints import Fingerprint, changed_error
from hive.ml.partitions.outputs import RowFunction
from hive.ml.partitions.partitioning import cut_of, host_values, is_lazy
from hive.ml.partitions.sources import Source
from hive.ml.partitions.targets import Target
from hive.ml.partitions.validation import find_gap

T = TypeVar("T")


class _Tally(NamedTuple):
    result: Any
    has_weight: bool


class _Expected(NamedTuple):
    """What is known of the blocks once the data is held."""

    starts: Sequence[int] = ()
    fingerprints: Sequence[Fingerprint] = ()
    in_order: bool = False

    def numbered(self, number: int, block: Block) -> Block:
        """Return the block with its `start`, unless its rows are no longer the same."""
        if self.fingerprints:
            if "fingerprint" not in block.notes:
                block.notes["fingerprint"] = Fingerprint.of(block.X)
            expected = self.fingerprints[number]
            if not expected.matches(block.notes["fingerprint"], in_order=self.in_order):
                raise changed_error()
        return replace(block, start=self.starts[number]) if self.starts else block


class Partitions:
    """Rows with their targets and weights, which may each be partitioned in any way."""

    def __init__(self, source: Source, target: Target | None = None, weights: Any = None) -> None:
        self.source, self.target, self.weighted = source, target, weights is not None
        self._weights = _weights(weights)
        self._expected = _Expected()
        self._checked = False
        self._pieces, self._lengths, self._shuffled = pair(
            source, target, self._weights, measure=False
        )

    @property
    def rows(self) -> int:
        """Costs a pass if the data is a Dask frame that is not held."""
        return sum(self._block_lengths())

    @property
    def starts(self) -> Sequence[int]:
        """The number of each block's first row, once the data is held."""
        return self._expected.starts

    def held(self, *, verified: bool = False) -> Self:
        """For many passes. What does not fit in memory is read again in each.

        If the data is shuffled or `verified`, a block that is read again must have the same rows.
        """
        if self.starts:
            return self
        keep = partial(kept, self.source.device)
        pieces = self._realigning(lambda: self._pieces.hold(keep))
        held = copy.copy(self)
        held._pieces = pieces
        prints: list[Fingerprint] = []
        if self._shuffled or (verified and self.source.lazy):
            prints = held._each(_fingerprint)
            held._lengths = [each.rows for each in prints]
            held._checked |= all(np.isfinite(each.sums).all() for each in prints)
        held._expected = _Expected([0, *accumulate(held._block_lengths())][:-1], prints)
        return held

    def in_order(self) -> Self:
        """Return the same held data, for work that refers to its rows by their numbers."""
        ordered = copy.copy(self)
        ordered._expected = self._expected._replace(in_order=True)
        return ordered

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
        del outline._weights, outline._pieces
        return (
            self._pieces.run(partial(_run, algorithm, outline)) if self.starts else algorithm(self)
        )

    def map_rows(self, function: RowFunction) -> Any:
        return self.source.map_rows(function)

    def later_passes(
        self, function: Callable[..., T], combine: Callable[[T, T], T]
    ) -> Callable[[Sequence[Any]], list[Any]]:
        """Return a function that gives a delayed `map_reduce` for each of some delayed queries."""
        return partial(_results, self._pieces.later_passes(self._job(function, combine, ())))

    def blocks(self) -> Iterator[Block]:
        """Fetches those that have rows to this process, one at a time."""
        numbers = range(len(self._pieces))
        fetched = (self._expected.numbered(at, self._pieces.fetch(at)) for at in numbers)
        return (block for block in fetched if len(block.X))

    def _block_lengths(self) -> Sequence[int]:
        if self._lengths is None:
            self._lengths = self._each(_length)
        return self._lengths

    def _each(self, function: Callable[[Block], T]) -> list[T]:
        """Unlike `gather`, this visits empty blocks too."""
        job = engine.Job(partial(_numberless, function), operator.add)
        results: list[T] = self._realigning(lambda: self._pieces.map_reduce(job))
        return results

    def _job(
        self, function: Callable[..., T], combine: Callable[[T, T], T], given: Any
    ) -> engine.Job:
        visit = partial(_visit, function, given, self.source.device, self._expected)
        return engine.Job(visit, partial(_combine, combine))

    def _check_unless_finite(self, leaf: object) -> None:
        is_inexact = isinstance(leaf, np.ndarray | np.inexact) and leaf.dtype.kind == "f"
        if (is_inexact or isinstance(leaf, float)) and not np.isfinite(leaf).all():  # type: ignore[call-overload]
            self.check()

    def _realigning(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except UnevenPiecesError:
            self._pieces, self._lengths, _ = pair(
                self.source, self.target, self._weights, measure=True
            )
            return action()


def add(left: T, right: T) -> T:
    """Adds numbers and arrays, and tuples, lists and dataclasses of them field by field."""
    return devices.map_leaves(lambda a, b: None if a is None else a + b, left, right)


def _weights(weights: Any) -> Weights:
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
    expected: _Expected,
    number: int,
    block: Block,
    *more: Any,
) -> _Tally | None:
    numbered = expected.numbered(number, block)
    if not len(block.X):
        return None
    arguments = devices.to_device((numbered, *given, *more), devices.namespace_for(device))
    return _Tally(function(*arguments), block.has_weight)


@np.errstate(all="ignore")
def _combine(combine: Callable[[Any, Any], Any], left: _Tally, right: _Tally) -> _Tally:
    return _Tally(combine(left.result, right.result), left.has_weight or right.has_weight)


def _run(algorithm: Callable[[Any], T], outline: Partitions, pieces: engine.Pieces) -> T:
    data = copy.copy(outline)
    data._pieces = pieces
    return algorithm(data)


def _results(passes: Callable[[Sequence[Any]], list[Any]], queries: Sequence[Any]) -> list[Any]:
    return [engine.later("found", operator.attrgetter("result"), each) for each in passes(queries)]


def _length(block: Block) -> int:
    return len(block.X)


def _fingerprint(block: Block) -> Fingerprint:
    block.notes["fingerprint"] = fingerprint = Fingerprint.of(block.X)
    return fingerprint


def _numberless(function: Callable[[Block], T], _: int, block: Block) -> list[T]:
    return [function(block)]


def _listed(function: Callable[..., T], *arguments: Any) -> list[T]:
    return [function(*arguments)]


def _gaps(labels: Sequence[object], block: Block) -> list[BadValueError]:
    error = find_gap(block.X, labels, block.place)
    return [error] if error else []


def _first(left: list[T], right: list[T]) -> list[T]:
    return left or right
