"""Finds out whether two collections were persisted from separate runs of a merge or a shuffle.

After a merge, `df[features].persist()` and `df["y"].persist()` each have a fixed order, but not
the same one. Their graphs no longer have the merge, so this looks for what remains of it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from dask._task_spec import Alias

from hive.ml import engine
from hive.ml.partitions.dask_graphs import is_shuffle, is_task, reachable, task_name
from hive.ml.partitions.partitioning import DaskPartitioning, FramePartitioning


class _IndexHash(NamedTuple):
    of_labels: int
    of_order: int


def were_shuffled_apart(first: DaskPartitioning, second: DaskPartitioning) -> bool:
    """Return whether both are persisted, and there is evidence that their orders are unrelated."""
    if first.shuffled or second.shuffled:
        return False
    if not ((keys := _persisted_keys(first)) and (other_keys := _persisted_keys(second))):
        return False
    first_shuffles = _shuffles_behind(first, keys)
    second_shuffles = _shuffles_behind(second, other_keys)
    if first_shuffles - second_shuffles and second_shuffles - first_shuffles:
        return not (first.is_sorted_by_unique_index() and second.is_sorted_by_unique_index())
    if not (isinstance(first, FramePartitioning) and isinstance(second, FramePartitioning)):
        return False
    pairs = zip(first.map(_hash_index), second.map(_hash_index), strict=False)
    return any(a.of_labels == b.of_labels and a.of_order != b.of_order for a, b in pairs)


def _persisted_keys(partitioning: DaskPartitioning) -> list[Any]:
    """Return the keys that have a value or a future in the graph, and no task."""
    if isinstance(partitioning, FramePartitioning):
        from hive.ml.partitions import dask_expressions

        graphs = dask_expressions.persisted_graphs(partitioning.collection)
    else:
        graphs = [partitioning.collection.dask]
    items = (item for graph in graphs for item in graph.items())
    return [key for key, value in items if not (is_task(value) or isinstance(value, Alias))]


def _shuffles_behind(partitioning: DaskPartitioning, keys: Sequence[Any]) -> set[str]:
    """Return the names of the shuffles and merges that are known to have made these keys."""
    if client := engine.current_client():
        # Until a task has used the keys, the scheduler may not know them yet.
        partitioning.map(len)
        return set(client.run_on_scheduler(_shuffles_on_scheduler, keys))
    # Without a cluster, all that remains is the name of a fused task, which lists its steps.
    return {name for name in map(task_name, keys) if "blockwisemerge" in name}


def _shuffles_on_scheduler(keys: Sequence[Any], dask_scheduler: Any) -> list[str]:
    """Return the shuffles behind these keys, from the tasks that the scheduler remembers."""
    results = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    tasks = reachable(results, lambda task: task.dependencies)
    shuffles = {task for task in tasks if is_shuffle(task_name(task.key))}
    # A later step can inherit the name of the shuffle before it.
    return list({task_name(task.key) for task in shuffles if not task.dependencies <= shuffles})


def _hash_index(partition: Any) -> _IndexHash:
    hashes = pd.util.hash_pandas_object(partition.index, index=False).reset_index(drop=True)
    return _IndexHash(int(hashes.sum()), int(pd.util.hash_pandas_object(hashes).sum()))
