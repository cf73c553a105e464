"""The dataset that estimators work on, which runs map-reduce passes over its blocks."""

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
    """Each block's first row number and fingerprint, which are known once the data is held."""

    starts: Sequence[int] = ()
    fingerprints: Sequence[Fingerprint] = ()
    in_order: bool = False

    def number_block(self, number: int, block: Block) -> Block:
        """Return the block with its `start` set. Raise an error if its rows have changed."""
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
        """The number of rows, which costs a pass if the data is a Dask frame that is not held."""
        return sum(self._block_lengths())

    @property
    def starts(self) -> Sequence[int]:
        """The number of each block's first row, once the data is held."""
        return self._index.starts

    def hold(self, *, verified: bool = False) -> Self:
        """Return a copy whose blocks stay in memory, for an algorithm of many passes.

        Blocks that do not fit are read again in each pass. If the data is shuffled, or `verified`
        is true, such a block must have the same rows each time.
        """
        if self.starts:
            return self
        keep = partial(place_in_memory, self.source.device)
        partitions = self._retry_realigned(lambda: self._partitions.hold(keep))
        held = copy.copy(self)
        held._partitions = partitions
        fingerprints: list[Fingerprint] = []
        if self._shuffled or (verified and self.source.lazy):
            fingerprints = held._map_all(_fingerprint)
            held._lengths = [fingerprint.rows for fingerprint in fingerprints]
            held._checked |= all(
                np.isfinite(fingerprint.sums).all() for fingerprint in fingerprints
            )
        held._index = _BlockIndex([0, *accumulate(held._block_lengths())][:-1], fingerprints)
        return held

    def in_order(self) -> Self:
        """Return the same held data, for work that refers to its rows by their numbers."""
        ordered = copy.copy(self)
        ordered._index = self._index._replace(in_order=True)
        return ordered

    def on_device(self, device: str) -> Self:
        """Return the same data, set to be computed on another device."""
        moved = copy.copy(self)
        moved.source = copy.copy(self.source)
        moved.source.device = device
        return moved

    def map_reduce(self, function: Callable[..., T], combine: Callable[[T, T], T], *args: Any) -> T:
        """Combine `function(block, *args)` over all the non-empty blocks, in order.

        X is searched for non-finite values only if the result contains one.
        """
        result = devices.to_host(self.map_reduce_on_device(function, combine, *args))
        if not self._checked:
            devices.map_leaves(self._check_unless_finite, result)
        return result

    def map_reduce_on_device(
        self, function: Callable[..., T], combine: Callable[[T, T], T], *args: Any
    ) -> T:
        """Run `map_reduce` without its check for non-finite values.

        If this process has all the blocks, the result stays on its GPU.
        """
        is_local = not engine.current_client()
        xp = devices.namespace_for(self.source.device) if is_local else np
        job = self._job(function, combine, devices.to_device(args, xp))
        combined = self._retry_realigned(
            lambda: self._partitions.map_reduce(job, serial=xp is not np)
        )
        if combined is None:
            raise BadValueError("X has no rows.")
        if not combined.has_weight:
            raise BadValueError("Every sample weight is zero.")
        result: T = combined.result
        return result

    def gather(self, function: Callable[..., T], *args: Any) -> list[T]:
        """Return the list of `function(block, *args)` for all the non-empty blocks."""
        return self.map_reduce(partial(_as_list, function), operator.add, *args)

    def check(self) -> None:
        """Raise an error that names the first non-finite value, if there is one."""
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
        """Apply a function to every row of X, lazily if X is lazy."""
        return self.source.map_rows(function)

    def delayed_passes(
        self, function: Callable[..., T], combine: Callable[[T, T], T]
    ) -> Callable[[Sequence[Any]], list[Any]]:
        """Return a function that gives a delayed `map_reduce` for each of some delayed queries."""
        return partial(
            _unwrap_results, self._partitions.delayed_passes(self._job(function, combine, ()))
        )

    def blocks(self) -> Iterator[Block]:
        """Fetch the non-empty blocks into this process, one at a time."""
        numbers = range(len(self._partitions))
        fetched = (self._index.number_block(i, self._partitions.fetch(i)) for i in numbers)
        return (block for block in fetched if len(block.X))

    def _block_lengths(self) -> Sequence[int]:
        if self._lengths is None:
            self._lengths = self._map_all(_length)
        return self._lengths

    def _map_all(self, function: Callable[[Block], T]) -> list[T]:
        """Return the function's result for every block. Unlike `gather`, it visits empty ones."""
        job = engine.MapReduceJob(partial(_ignore_number, function), operator.add)
        results: list[T] = self._retry_realigned(lambda: self._partitions.map_reduce(job))
        return results

    def _job(
        self, function: Callable[..., T], combine: Callable[[T, T], T], args: Any
    ) -> engine.MapReduceJob:
        visit = partial(_apply_to_block, function, args, self.source.device, self._index)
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
    """Add numbers or arrays, or tuples, lists and dataclasses of them field by field."""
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
    args: tuple[Any, ...],
    device: str,
    expected: _BlockIndex,
    number: int,
    block: Block,
    *extra: Any,
) -> _PassResult | None:
    numbered = expected.number_block(number, block)
    if not len(block.X):
        return None
    arguments = devices.to_device((numbered, *args, *extra), devices.namespace_for(device))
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
        engine.delayed_task("found", operator.attrgetter("result"), result)
        for result in passes(queries)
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
