"""Pieces of data in order, each either held in some process's memory or made anew for each pass.

A pass takes one task for each thread of a worker that holds pieces, and one for each piece that
is not held. No task is pinned: Dask sends it to its data, and remakes the data of a lost worker.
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
from hive.ml.engine.reduction_tree import Branches, Tree
from hive.ml.engine.scheduler import compute, current_client, later

T = TypeVar("T")

FAN_IN = 8
TASKS_PER_THREAD = 2


class Recipe:
    """How to make one piece. Inputs are plain values or Dask's delayed ones."""

    def __init__(self, make: Callable[..., Any], *inputs: Any) -> None:
        self.lazy_inputs = [each for each in inputs if isinstance(each, Delayed)]
        plain = {at: each for at, each in enumerate(inputs) if not isinstance(each, Delayed)}
        self.make = partial(_make, make, plain)

    @classmethod
    def of(cls, piece: Any) -> "Recipe":
        return cls(_same, piece)

    def later(self, name: str) -> Delayed:
        return later(name, self.make, *self.lazy_inputs)


@dataclass(frozen=True)
class Job:
    function: Callable[..., Any]
    """Takes a piece's number and the piece."""
    combine: Callable[[Any, Any], Any]
    """Takes the results of neighbours, left then right."""


class Pieces:
    def __init__(
        self, recipes: Sequence[Recipe], held: Mapping[int, Any] | None = None, client: Any = None
    ) -> None:
        """`held` has the pieces themselves, or their futures on `client`."""
        self._recipes = recipes
        self._held = held or {}
        self._client = client

    def __reduce__(self) -> tuple[Any, ...]:
        return Pieces, (self._recipes,)

    def __len__(self) -> int:
        return len(self._recipes)

    def hold(self, keep: Callable[[Any], Any]) -> "Pieces":
        """`keep` runs where a piece is made, and gives what to hold of it: None for nothing."""
        keepers = [partial(_keep, keep, recipe.make) for recipe in self._recipes]
        client = current_client()
        if not client and len(self) == 1 and not self._recipes[0].lazy_inputs:
            kept = [keepers[0]()]
        else:
            pairs = zip(keepers, self._recipes, strict=True)
            tasks = [later("hold", keeper, *recipe.lazy_inputs) for keeper, recipe in pairs]
            kept = _futures(client, tasks) if client else compute(tasks)
        held = {number: piece for number, piece in enumerate(kept) if piece is not None}
        return Pieces(self._recipes, held, client)

    def map_reduce(self, job: Job, *, serial: bool = False) -> Any:
        """If it can, a `serial` job runs in this thread, and its result stays on the GPU."""
        scheduler.stop_if_given_up()
        tree, numbers = Tree(len(self), job.combine), range(len(self))
        here = self._at_hand(numbers)
        if len(here) == len(self) and (serial or len(self) == 1):
            return _reduce(job, len(self), here).root()
        tree.graft(self._branches(job, numbers, self._usable()))
        # The worker that took over a lost one's pieces may have had no room for them.
        if missing := tree.missing():
            tree.graft(self._branches(job, missing, {}))
        return tree.root()

    def later_passes(self, job: Job) -> Callable[[Sequence[Delayed]], list[Delayed]]:
        """Return a function that makes a lazy pass for each of some delayed arguments.

        Each is passed to the job's function as its third. The returned function may be called in
        another process, such as Dask's scheduler.
        """
        if not current_client():
            # One graph would have every piece in memory at once, and threads cannot spill.
            return partial(_nested_passes, self, job, scheduler.threads())
        return partial(_graph_passes, job, [recipe.later("piece") for recipe in self._recipes])

    def run(self, algorithm: Callable[["Pieces"], T]) -> T:
        """Inside one task if one worker holds every piece, which spares each pass the scheduler."""
        futures = self._usable()
        if self._client and len(futures) == len(self):
            holders = self._holders(futures)
            if len(holders) == 1:
                task = later("fit", partial(_run_here, algorithm), *futures.values())
                if finished := compute([task])[0]:
                    result: T = finished[0]
                    return result
        return algorithm(self)

    def fetch(self, number: int) -> Any:
        if make := self._at_hand([number]).get(number):
            return to_host(make())
        recipe = self._recipes[number]
        task = later("fetch", partial(_keep, to_host, recipe.make), *recipe.lazy_inputs)
        return compute([task])[0]

    def _usable(self) -> Mapping[int, Any]:
        """What was held under another client, or under none, is out of reach."""
        return self._held if current_client() is self._client else {}

    def _at_hand(self, numbers: Sequence[int]) -> dict[int, Callable[[], Any]]:
        """Makers of those pieces that this process can use without a task."""
        if current_client():
            return {}
        held = self._usable()
        return {
            number: partial(_same, held[number]) if number in held else self._recipes[number].make
            for number in numbers
            if number in held or not self._recipes[number].lazy_inputs
        }

    def _branches(self, job: Job, numbers: Sequence[int], held: Mapping[int, Any]) -> Branches:
        count, here = len(self), self._at_hand(numbers)
        tasks = [
            later("pass", partial(_pass, job, count, {number: here[number] for number in run}))
            for run in _runs(list(here), scheduler.threads() * TASKS_PER_THREAD)
        ]
        tasks += [
            later("pass", partial(_pass_held, job, count, run), [held[number] for number in run])
            for run in self._runs_on_workers(held)
        ]
        for number in numbers:
            if number not in here and number not in held:
                recipe = self._recipes[number]
                task = partial(_pass_made, job, count, number, recipe.make)
                tasks.append(later("pass", task, *recipe.lazy_inputs))
        branches: Branches = compute([_merged(job, count, tasks)], steps=tasks)[0]
        return branches

    def _runs_on_workers(self, futures: Mapping[int, Any]) -> list[list[int]]:
        if not (self._client and futures):
            return []
        threads = self._client.nthreads()
        holders = self._holders(futures).items()
        return [run for worker, own in holders for run in _runs(own, threads.get(worker, len(own)))]

    def _holders(self, futures: Mapping[int, Any]) -> dict[str | None, list[int]]:
        """Each worker's pieces, and under None those that are being remade."""
        places = self._client.who_has(list(futures.values()))
        holders = defaultdict(list)
        for number, future in futures.items():
            holders[min(places.get(future.key, ()), default=None)].append(number)
        return holders


def _nested_passes(
    pieces: Pieces, job: Job, threads: int, arguments: Sequence[Delayed]
) -> list[Delayed]:
    one_pass = partial(_nested, pieces, job, max(threads // len(arguments), 1))
    return [later("passes", one_pass, each) for each in arguments]


def _graph_passes(job: Job, made: Sequence[Delayed], arguments: Sequence[Delayed]) -> list[Delayed]:
    count = len(made)
    passes = [partial(_pass_held, job, count, [number]) for number in range(count)]
    levels = (
        [later("pass", task, [piece], each) for task, piece in zip(passes, made, strict=True)]
        for each in arguments
    )
    root = partial(_root, count, job.combine)
    return [later("result", root, _merged(job, count, level)) for level in levels]


def _merged(job: Job, count: int, level: Sequence[Delayed]) -> Delayed:
    merge = partial(_merge, count, job.combine)
    while len(level) > 1:
        starts = range(0, len(level), FAN_IN)
        level = [later("merge", merge, *level[at : at + FAN_IN]) for at in starts]
    return level[0]


def _futures(client: Any, tasks: Sequence[Delayed]) -> list[Any]:
    """Once all are made. None stands for each whose value is None."""
    with scheduler.submitted(client, tasks) as futures:
        kept = compute([later("held", _is_something, future) for future in futures])
    return [future if there else None for future, there in zip(futures, kept, strict=True)]


def _runs(numbers: Sequence[int], count: int) -> list[list[int]]:
    return [run.tolist() for run in np.array_split(numbers, count) if len(run)]


def _same(piece: T) -> T:
    return piece


def _is_something(piece: object) -> bool:
    return piece is not None


def _make(make: Callable[..., Any], plain: Mapping[int, Any], *computed: Any) -> Any:
    rest = iter(computed)
    return make(
        *(plain[at] if at in plain else next(rest) for at in range(len(plain) + len(computed)))
    )


def _keep(keep: Callable[[Any], Any], make: Callable[..., Any], *inputs: Any) -> Any:
    return keep(make(*inputs))


def _reduce(job: Job, count: int, makers: Mapping[int, Callable[[], Any]], *extra: Any) -> Tree:
    tree = Tree(count, job.combine)
    with one_blas_thread:
        for number, make in makers.items():
            tree.add(0, number, job.function(number, make(), *extra))
    return tree


def _pass(job: Job, count: int, makers: Mapping[int, Callable[[], Any]], *extra: Any) -> Branches:
    branches = _reduce(job, count, makers, *extra).branches
    return {place: to_host(result) for place, result in branches.items()}


def _pass_held(
    job: Job, count: int, numbers: Sequence[int], pieces: Sequence[Any], *extra: Any
) -> Branches:
    pairs = zip(numbers, pieces, strict=True)
    makers = {number: partial(_same, piece) for number, piece in pairs if piece is not None}
    return _pass(job, count, makers, *extra)


def _pass_made(
    job: Job, count: int, number: int, make: Callable[..., Any], *inputs: Any
) -> Branches:
    return _pass(job, count, {number: partial(make, *inputs)})


def _nested(pieces: Pieces, job: Job, threads: int, argument: Any) -> Any:
    with scheduler.confined(threads):
        bound = Job(lambda number, piece: job.function(number, piece, argument), job.combine)
        return to_host(pieces.map_reduce(bound))


def _merge(count: int, combine: Callable[[Any, Any], Any], *parts: Branches) -> Branches:
    tree = Tree(count, combine)
    with one_blas_thread:
        for branches in parts:
            tree.graft(branches)
    return tree.branches


def _root(count: int, combine: Callable[[Any, Any], Any], branches: Branches) -> Any:
    tree = Tree(count, combine)
    tree.graft(branches)
    return tree.root()


def _run_here(algorithm: Callable[[Pieces], T], *pieces: Any) -> tuple[T] | None:
    if any(piece is None for piece in pieces):
        return None
    with scheduler.confined(scheduler.current_worker().state.nthreads):
        return (to_host(algorithm(Pieces([Recipe.of(piece) for piece in pieces]))),)
