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
from hive.ml.partitions.alignment import Weights, align_rows
from hive.ml.partitions.blocks import Block, UnevenPartitionsError, place_in_memory
from hive.ml.partitions.fingerprints import Fingerprint, data_changed_error
from hive.ml.partitions.outputs import RowFunction
from hive.ml.partitions.partitioning import host_values, is_lazy, partitioning_of
from hive.ml.partitions.sources import Source
from hive.ml.partitions.targets import Target
from hive.ml.partitions.validation import find_non_finite

T = TypeVar("T")


class _PassResult(NamedTuple):
    result: Any
    has_weight: bool


class _BlockIndex(NamedTuple):
    """What is known of the blocks once the data is held."""

    starts: Sequence[int] = ()
    fingerprints: Sequence[Fingerprint] = ()
    in_order: bool = False

    def number_block(self, number: int, block: Block) -> Block:
        """Return the block with its `start`, unless its rows are no longer the same."""
        if self.fingerprints:
            if "fingerprint" not in block.cache:
                block.cache["fingerprint"] = Fingerprint.of(block.X)
            expected = self.fingerprints[number]
            if not expected.matches(block.cache["fingerprint"], in_order=self.in_order):
                raise data_changed_error()
        return replace(block, start=self.starts[number]) if self.starts else block


class BlockDataset:
    """Rows with their targets and weights, which may each be partitioned in any way."""

    def __init__(self, source: Source, target: Target | None = None, weights: Any = None) -> None:
        self.source, self.target, self.weighted = source, target, weights is not None
        self._weights = _as_weights_input(weights)
        self._index = _BlockIndex()
        self._checked = False
        self._partitions, self._lengths, self._shuffled = align_rows(
            source, target, self._weights, measure=False
        )

    @property
    def rows(self) -> int:
        """Costs a pass if the data is a Dask frame that is not held."""
        return sum(self._block_lengths())

    @property
    def starts(self) -> Sequence[int]:
        """The number of each block's first row, once the data is held."""
        return self._index.starts

    def hold(self, *, verified: bool = False) -> Self:
        """For many passes. What does not fit in memory is read again in each.

        If the data is shuffled or `verified`, a block that is read again must have the same rows.
        """
        if self.starts:
            return self
        keep = partial(place_in_memory, self.source.device)
        partitions = self._retry_realigned(lambda: self._partitions.hold(keep))
        held = copy.copy(self)
        held._partitions = partitions
        prints: list[Fingerprint] = []
        if self._shuffled or (verified and self.source.lazy):
            prints = held._map_all(_fingerprint)
            held._lengths = [each.rows for each in prints]
            held._checked |= all(np.isfinite(each.sums).all() for each in prints)
        held._index = _BlockIndex([0, *accumulate(held._block_lengths())][:-1], prints)
        return held

    def in_order(self) -> Self:
        """Return the same held data, for work that refers to its rows by their numbers."""
        ordered = copy.copy(self)
        ordered._index = self._index._replace(in_order=True)
        return ordered

    def on_device(self, device: str) -> Self:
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
        tally = self._retry_realigned(lambda: self._partitions.map_reduce(job, serial=xp is not np))
        if tally is None:
            raise BadValueError("X has no rows.")
        if not tally.has_weight:
            raise BadValueError("Every sample weight is zero.")
        result: T = tally.result
        return result

    def gather(self, function: Callable[..., T], *given: Any) -> list[T]:
        return self.map_reduce(partial(_as_list, function), operator.add, *given)

    def check(self) -> None:
        """Refuse values that are not finite, naming the first."""
        if not self._checked:
            errors = self.map_reduce_on_device(
                partial(_non_finite_errors, self.source.labels), _first
            )
            if errors:
                raise errors[0]
            self._checked = True

    def run(self, algorithm: Callable[[Self], T]) -> T:
        """Run an algorithm of many passes next to the data, if that is all in one place."""
        stripped = copy.copy(self)
        stripped.source = self.source.without_data()
        stripped.target = self.target and self.target.without_data()
        del stripped._weights, stripped._partitions
        return (
            self._partitions.run(partial(_run_with_partitions, algorithm, stripped))
            if self.starts
            else algorithm(self)
        )

    def map_rows(self, function: RowFunction) -> Any:
        return self.source.map_rows(function)

    def delayed_passes(
        self, function: Callable[..., T], combine: Callable[[T, T], T]
    ) -> Callable[[Sequence[Any]], list[Any]]:
        """Return a function that gives a delayed `map_reduce` for each of some delayed queries."""
        return partial(
            _unwrap_results, self._partitions.delayed_passes(self._job(function, combine, ()))
        )

    def blocks(self) -> Iterator[Block]:
        """Fetches those that have rows to this process, one at a time."""
        numbers = range(len(self._partitions))
        fetched = (self._index.number_block(at, self._partitions.fetch(at)) for at in numbers)
        return (block for block in fetched if len(block.X))

    def _block_lengths(self) -> Sequence[int]:
        if self._lengths is None:
            self._lengths = self._map_all(_length)
        return self._lengths

    def _map_all(self, function: Callable[[Block], T]) -> list[T]:
        """Unlike `gather`, this visits empty blocks too."""
        job = engine.MapReduceJob(partial(_ignore_number, function), operator.add)
        results: list[T] = self._retry_realigned(lambda: self._partitions.map_reduce(job))
        return results

    def _job(
        self, function: Callable[..., T], combine: Callable[[T, T], T], given: Any
    ) -> engine.MapReduceJob:
        visit = partial(_apply_to_block, function, given, self.source.device, self._index)
        return engine.MapReduceJob(visit, partial(_combine, combine))

    def _check_unless_finite(self, leaf: object) -> None:
        is_inexact = isinstance(leaf, np.ndarray | np.inexact) and leaf.dtype.kind == "f"
        if (is_inexact or isinstance(leaf, float)) and not np.isfinite(leaf).all():  # type: ignore[call-overload]
            self.check()

    def _retry_realigned(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except UnevenPartitionsError:
            self._partitions, self._lengths, _ = align_rows(
                self.source, self.target, self._weights, measure=True
            )
            return action()


def add(left: T, right: T) -> T:
    """Adds numbers and arrays, and tuples, lists and dataclasses of them field by field."""
    return devices.map_leaves(lambda a, b: None if a is None else a + b, left, right)


def _as_weights_input(weights: Any) -> Weights:
    if weights is None:
        return None
    weights = weights if is_lazy(weights) else host_values(weights)
    if weights.ndim == 0 and weights.dtype.kind in "biuf":
        return float(weights)
    if weights.ndim != 1:
        raise BadValueError(f"sample_weight must have one dimension, and has {weights.ndim}.")
    return partitioning_of(weights)


@np.errstate(all="ignore")
def _apply_to_block(
    function: Callable[..., Any],
    given: tuple[Any, ...],
    device: str,
    expected: _BlockIndex,
    number: int,
    block: Block,
    *more: Any,
) -> _PassResult | None:
    numbered = expected.number_block(number, block)
    if not len(block.X):
        return None
    arguments = devices.to_device((numbered, *given, *more), devices.namespace_for(device))
    return _PassResult(function(*arguments), block.has_weight)


@np.errstate(all="ignore")
def _combine(
    combine: Callable[[Any, Any], Any], left: _PassResult, right: _PassResult
) -> _PassResult:
    return _PassResult(combine(left.result, right.result), left.has_weight or right.has_weight)


def _run_with_partitions(
    algorithm: Callable[[Any], T], stripped: BlockDataset, partitions: engine.Partitions
) -> T:
    data = copy.copy(stripped)
    data._partitions = partitions
    return algorithm(data)


def _unwrap_results(
    passes: Callable[[Sequence[Any]], list[Any]], queries: Sequence[Any]
) -> list[Any]:
    return [
        engine.delayed_task("found", operator.attrgetter("result"), each)
        for each in passes(queries)
    ]


def _length(block: Block) -> int:
    return len(block.X)


def _fingerprint(block: Block) -> Fingerprint:
    block.cache["fingerprint"] = fingerprint = Fingerprint.of(block.X)
    return fingerprint


def _ignore_number(function: Callable[[Block], T], _: int, block: Block) -> list[T]:
    return [function(block)]


def _as_list(function: Callable[..., T], *arguments: Any) -> list[T]:
    return [function(*arguments)]


def _non_finite_errors(labels: Sequence[object], block: Block) -> list[BadValueError]:
    error = find_non_finite(block.X, labels, block.offset)
    return [error] if error else []


def _first(left: list[T], right: list[T]) -> list[T]:
    return left or right
