"""Finds out from Dask's task graphs whether rows have a fixed order, and which belong together."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from dask._task_spec import List, Task, TaskRef, convert_legacy_graph
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

ORDER_FREE = "order-free"
"""The name of tasks whose result does not depend on the order of their input's rows."""

# The order that these give depends on timing, or on which columns the optimiser has kept.
_SHUFFLE = re.compile(r"((disk|p2p|task|simple)shuffle|hashjoinp2p|broadcastjoin|partd)-")

Graph = Mapping[Any, Any]


def has_shuffle(graph: Graph) -> bool:
    """Return whether any task may give its rows in another order the next time.

    Persisted data keeps the name of the shuffle that made it, but is no task any more.
    """
    one_key_each = {task_name(key): key for key in graph}
    return any(is_shuffle(name) and is_task(graph[key]) for name, key in one_key_each.items())


def is_task(value: Any) -> bool:
    """Return whether this value of a graph is computed, unlike data, a future or an alias."""
    return isinstance(value, Task | tuple)


def is_shuffle(name: str) -> bool:
    """Return whether a task's name is that of a shuffle or a merge."""
    return bool(_SHUFFLE.match(name))


def task_name(key: Any) -> str:
    """Return the name in a task's key, without its partition numbers."""
    return str(key[0] if isinstance(key, tuple) else key)


def reachable(starts: Iterable[Any], neighbors: Callable[[Any], Iterable[Any]]) -> set[Any]:
    """Return `starts` and every node that can be reached from them."""
    seen = set(starts)
    stack = list(seen)
    while stack:
        new = set(neighbors(stack.pop())) - seen
        seen |= new
        stack += new
    return seen


def joint_blocks(arrays: Sequence[Sequence[Any]]) -> list[Delayed] | None:
    """Return one task for each block of rows, which gives that block of every array.

    The result is None unless those blocks are all computed from the result of one task. The steps
    after that task run inside the new one, so that no step is redone alone when a worker is lost.
    """
    if len({len(blocks) for blocks in arrays}) > 1:
        return None
    graph = convert_legacy_graph({k: v for blocks in arrays for k, v in blocks[0].dask.items()})
    ancestors = [_ancestors(graph, [block.key for block in blocks]) for blocks in arrays]
    shared = set.intersection(*ancestors)
    unshared = set.union(*ancestors) - shared
    if not shared or has_shuffle({key: graph.get(key) for key in unshared}):
        return None
    derived = _descendants(graph, shared, unshared)
    name = f"joint-{uuid4().hex}"
    tasks: dict[Any, Any] = {}
    for number, blocks in enumerate(zip(*arrays, strict=True)):
        keys = [block.key for block in blocks]
        if (steps := _steps_from_one_task(graph, keys, shared, derived)) is None:
            return None
        last = Task((name, "tuple", number), tuple, List(*map(TaskRef, keys)))
        tasks[name, number] = Task.fuse(*map(graph.get, steps), last, key=(name, number))
    joint = HighLevelGraph.from_collections(name, tasks, [blocks[0] for blocks in arrays])
    return [Delayed(key, joint, layer=name) for key in tasks]  # type: ignore[no-untyped-call]


def _inputs(graph: Graph, key: Any) -> list[Any]:
    """Return the keys on whose row order a task depends.

    Data that is persisted on a cluster has a key, but no task in the graph.
    """
    if key not in graph:
        return []
    return [
        dependency
        for dependency in graph[key].dependencies
        if not task_name(dependency).startswith(ORDER_FREE)
    ]


def _ancestors(graph: Graph, keys: Sequence[Any]) -> set[Any]:
    return reachable(keys, partial(_inputs, graph))


def _descendants(graph: Graph, sources: set[Any], among: set[Any]) -> set[Any]:
    """Return those keys of `among` that are computed from `sources`."""
    users: dict[Any, list[Any]] = {}
    for key in among:
        for dependency in _inputs(graph, key):
            users.setdefault(dependency, []).append(key)
    return reachable(sources, lambda key: users.get(key, ())) - sources


def _steps_from_one_task(
    graph: Graph, keys: Sequence[Any], shared: set[Any], derived: set[Any]
) -> set[Any] | None:
    """Return the tasks that lead from one shared task to all of `keys`, if there is only one."""
    if not all(key in shared or key in derived for key in keys):
        return None
    steps: set[Any] = set()
    origins: set[Any] = set()
    stack = list(keys)
    while stack and len(origins) <= 1:
        key = stack.pop()
        if key in shared:
            origins.add(key)
        elif key in derived and key not in steps:
            steps.add(key)
            stack += _inputs(graph, key)
    return steps if len(origins) == 1 else None
