"""Map-reduce over ordered partitions, each held in memory or recomputed for every pass.

A pass takes one task per thread of each worker that holds partitions, and one task per partition
that is not held. No task is pinned to a worker: Dask sends it to its data, and recomputes the data
of a lost worker.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from dask.delayed import Delayed

from hive.ml.devices import to_host
from hive.ml.engine import scheduler
from hive.ml.engine.blas import one_blas_thread
from hive.ml.engine.reduction_tree import Branches, ReductionTree
from hive.ml.engine.scheduler import compute, current_client, delayed_task

T = TypeVar("T")

FAN_IN = 8
TASKS_PER_THREAD = 2


class PartitionRecipe:
    """A function and its inputs, plain or delayed, that together compute one partition."""

    def __init__(self, make: Callable[..., Any], *inputs: Any) -> None:
        self.lazy_inputs = [value for value in inputs if isinstance(value, Delayed)]
        plain = {i: value for i, value in enumerate(inputs) if not isinstance(value, Delayed)}
        self.make = partial(_make, make, plain)

    @classmethod
    def of(cls, partition: Any) -> "PartitionRecipe":
        """Return a recipe for a partition that already exists, in memory or as a delayed value."""
        return cls(_identity, partition)

    def to_delayed(self, name: str) -> Delayed:
        """Return a Dask task that computes the partition."""
        return delayed_task(name, self.make, *self.lazy_inputs)


@dataclass(frozen=True)
class MapReduceJob:
    """The two functions of a map-reduce pass."""

    function: Callable[..., Any]
    """The map step, which takes a partition's number and the partition."""
    combine: Callable[[Any, Any], Any]
    """The reduce step, which takes the results of two adjacent ranges, the earlier one first."""


class Partitions:
    """An ordered sequence of partitions that jobs can map over and reduce."""

    def __init__(
        self,
        recipes: Sequence[PartitionRecipe],
        held: Mapping[int, Any] | None = None,
        client: Any = None,
    ) -> None:
        """Store the recipes. `held` has the partitions in memory, or their futures on `client`."""
        self._recipes = recipes
        self._held = held or {}
        self._client = client

    def __reduce__(self) -> tuple[Any, ...]:
        return Partitions, (self._recipes,)

    def __len__(self) -> int:
        return len(self._recipes)

    def hold(self, keep: Callable[[Any], Any]) -> "Partitions":
        """Compute the partitions once, and return a copy that holds them in memory.

        `keep` runs where each partition is computed. It returns the value to hold, or None to have
        that partition recomputed for every pass.
        """
        keepers = [partial(_make_and_keep, keep, recipe.make) for recipe in self._recipes]
        client = current_client()
        if not client and len(self) == 1 and not self._recipes[0].lazy_inputs:
            kept = [keepers[0]()]
        else:
            pairs = zip(keepers, self._recipes, strict=True)
            tasks = [delayed_task("hold", keeper, *recipe.lazy_inputs) for keeper, recipe in pairs]
            kept = _submit_to_hold(client, tasks) if client else compute(tasks)
        held = {number: partition for number, partition in enumerate(kept) if partition is not None}
        return Partitions(self._recipes, held, client)

    def map_reduce(self, job: MapReduceJob, *, serial: bool = False) -> Any:
        """Run one pass of the job, and return the combined result.

        A `serial` job runs in this thread if possible, so that its result can stay on the GPU.
        """
        scheduler.raise_if_cancelled()
        tree, numbers = ReductionTree(len(self), job.combine), range(len(self))
        local = self._local_makers(numbers)
        if len(local) == len(self) and (serial or len(self) == 1):
            return _reduce(job, len(self), local).root()
        tree.add_branches(self._compute_branches(job, numbers, self._usable_held()))
        # The worker that took over a lost one's partitions may have had no room for them.
        if missing := tree.missing():
            tree.add_branches(self._compute_branches(job, missing, {}))
        return tree.root()

    def delayed_passes(self, job: MapReduceJob) -> Callable[[Sequence[Delayed]], list[Delayed]]:
        """Return a function that builds one lazy pass for each of a list of delayed arguments.

        The argument is passed to the job's function as its third. The returned function may be
        called in another process, such as Dask's scheduler.
        """
        if not current_client():
            # One graph would have every partition in memory at once, and threads cannot spill.
            return partial(_nested_passes, self, job, scheduler.thread_count())
        return partial(
            _graph_passes, job, [recipe.to_delayed("partition") for recipe in self._recipes]
        )

    def run(self, algorithm: Callable[["Partitions"], T]) -> T:
        """Run an algorithm of many passes, and return its result.

        If one worker holds every partition, the whole algorithm runs there as a single task. That
        saves a round trip to the scheduler on each pass.
        """
        futures = self._usable_held()
        if self._client and len(futures) == len(self):
            holders = self._holders(futures)
            if len(holders) == 1:
                task = delayed_task("fit", partial(_run_on_worker, algorithm), *futures.values())
                if finished := compute([task])[0]:
                    result: T = finished[0]
                    return result
        return algorithm(self)

    def fetch(self, number: int) -> Any:
        """Return one partition in this process's host memory."""
        if make := self._local_makers([number]).get(number):
            return to_host(make())
        recipe = self._recipes[number]
        task = delayed_task(
            "fetch", partial(_make_and_keep, to_host, recipe.make), *recipe.lazy_inputs
        )
        return compute([task])[0]

    def _usable_held(self) -> Mapping[int, Any]:
        """Return the held partitions, or none if the current client has changed since `hold`."""
        return self._held if current_client() is self._client else {}

    def _local_makers(self, numbers: Sequence[int]) -> dict[int, Callable[[], Any]]:
        """Return a loader for each of these partitions that this process can use without a task."""
        if current_client():
            return {}
        held = self._usable_held()
        return {
            number: partial(_identity, held[number])
            if number in held
            else self._recipes[number].make
            for number in numbers
            if number in held or not self._recipes[number].lazy_inputs
        }

    def _compute_branches(
        self, job: MapReduceJob, numbers: Sequence[int], held: Mapping[int, Any]
    ) -> Branches:
        count, local = len(self), self._local_makers(numbers)
        tasks = [
            delayed_task(
                "pass", partial(_run_pass, job, count, {number: local[number] for number in group})
            )
            for group in _split_evenly(list(local), scheduler.thread_count() * TASKS_PER_THREAD)
        ]
        tasks += [
            delayed_task(
                "pass",
                partial(_run_pass_on_held, job, count, group),
                [held[number] for number in group],
            )
            for group in self._groups_on_workers(held)
        ]
        for number in numbers:
            if number not in local and number not in held:
                recipe = self._recipes[number]
                task = partial(_run_pass_on_recipe, job, count, number, recipe.make)
                tasks.append(delayed_task("pass", task, *recipe.lazy_inputs))
        branches: Branches = compute([_merge_tasks(job, count, tasks)], steps=tasks)[0]
        return branches

    def _groups_on_workers(self, futures: Mapping[int, Any]) -> list[list[int]]:
        if not (self._client and futures):
            return []
        threads = self._client.nthreads()
        holders = self._holders(futures).items()
        return [
            group
            for worker, numbers in holders
            for group in _split_evenly(numbers, threads.get(worker, len(numbers)))
        ]

    def _holders(self, futures: Mapping[int, Any]) -> dict[str | None, list[int]]:
        """Return the partition numbers by worker, with those being recomputed under None."""
        places = self._client.who_has(list(futures.values()))
        holders = defaultdict(list)
        for number, future in futures.items():
            holders[min(places.get(future.key, ()), default=None)].append(number)
        return holders


def _nested_passes(
    partitions: Partitions, job: MapReduceJob, threads: int, arguments: Sequence[Delayed]
) -> list[Delayed]:
    one_pass = partial(_run_nested_pass, partitions, job, max(threads // len(arguments), 1))
    return [delayed_task("passes", one_pass, argument) for argument in arguments]


def _graph_passes(
    job: MapReduceJob, partitions: Sequence[Delayed], arguments: Sequence[Delayed]
) -> list[Delayed]:
    count = len(partitions)
    passes = [partial(_run_pass_on_held, job, count, [number]) for number in range(count)]
    levels = (
        [
            delayed_task("pass", task, [partition], argument)
            for task, partition in zip(passes, partitions, strict=True)
        ]
        for argument in arguments
    )
    root = partial(_root_of, count, job.combine)
    return [delayed_task("result", root, _merge_tasks(job, count, level)) for level in levels]


def _merge_tasks(job: MapReduceJob, count: int, level: Sequence[Delayed]) -> Delayed:
    merge = partial(_merge_branches, count, job.combine)
    while len(level) > 1:
        starts = range(0, len(level), FAN_IN)
        level = [delayed_task("merge", merge, *level[i : i + FAN_IN]) for i in starts]
    return level[0]


def _submit_to_hold(client: Any, tasks: Sequence[Delayed]) -> list[Any]:
    """Compute the tasks on the cluster. Return their futures, or None where a result is None."""
    with scheduler.submitted(client, tasks) as futures:
        kept = compute([delayed_task("held", _is_not_none, future) for future in futures])
    return [future if is_kept else None for future, is_kept in zip(futures, kept, strict=True)]


def _split_evenly(numbers: Sequence[int], count: int) -> list[list[int]]:
    return [group.tolist() for group in np.array_split(numbers, count) if len(group)]


def _identity(partition: T) -> T:
    return partition


def _is_not_none(partition: object) -> bool:
    return partition is not None


def _make(make: Callable[..., Any], plain: Mapping[int, Any], *computed: Any) -> Any:
    rest = iter(computed)
    return make(
        *(plain[i] if i in plain else next(rest) for i in range(len(plain) + len(computed)))
    )


def _make_and_keep(keep: Callable[[Any], Any], make: Callable[..., Any], *inputs: Any) -> Any:
    return keep(make(*inputs))


def _reduce(
    job: MapReduceJob, count: int, makers: Mapping[int, Callable[[], Any]], *extra: Any
) -> ReductionTree:
    tree = ReductionTree(count, job.combine)
    with one_blas_thread:
        for number, make in makers.items():
            tree.add(0, number, job.function(number, make(), *extra))
    return tree


def _run_pass(
    job: MapReduceJob, count: int, makers: Mapping[int, Callable[[], Any]], *extra: Any
) -> Branches:
    branches = _reduce(job, count, makers, *extra).branches
    return {place: to_host(result) for place, result in branches.items()}


def _run_pass_on_held(
    job: MapReduceJob, count: int, numbers: Sequence[int], partitions: Sequence[Any], *extra: Any
) -> Branches:
    pairs = zip(numbers, partitions, strict=True)
    makers = {
        number: partial(_identity, partition)
        for number, partition in pairs
        if partition is not None
    }
    return _run_pass(job, count, makers, *extra)


def _run_pass_on_recipe(
    job: MapReduceJob, count: int, number: int, make: Callable[..., Any], *inputs: Any
) -> Branches:
    return _run_pass(job, count, {number: partial(make, *inputs)})


def _run_nested_pass(partitions: Partitions, job: MapReduceJob, threads: int, argument: Any) -> Any:
    with scheduler.local_threads(threads):
        bound = MapReduceJob(
            lambda number, partition: job.function(number, partition, argument), job.combine
        )
        return to_host(partitions.map_reduce(bound))


def _merge_branches(count: int, combine: Callable[[Any, Any], Any], *parts: Branches) -> Branches:
    tree = ReductionTree(count, combine)
    with one_blas_thread:
        for branches in parts:
            tree.add_branches(branches)
    return tree.branches


def _root_of(count: int, combine: Callable[[Any, Any], Any], branches: Branches) -> Any:
    tree = ReductionTree(count, combine)
    tree.add_branches(branches)
    return tree.root()


def _run_on_worker(algorithm: Callable[[Partitions], T], *partitions: Any) -> tuple[T] | None:
    if any(partition is None for partition in partitions):
        return None
    with scheduler.local_threads(scheduler.current_worker().state.nthreads):
        return (
            to_host(
                algorithm(Partitions([PartitionRecipe.of(partition) for partition in partitions]))
            ),
        )
