"""Runs map-reduce passes over partitions of data, on a Dask client or on threads."""

from hive.ml.engine.blas import one_blas_thread
from hive.ml.engine.map_reduce import MapReduceJob, PartitionRecipe, Partitions
from hive.ml.engine.progress import report_progress
from hive.ml.engine.scheduler import (
    compute,
    current_client,
    delayed_task,
    has_free_memory,
    map_each,
    repeatable_keys,
    thread_count,
)

__all__ = [
    "MapReduceJob",
    "PartitionRecipe",
    "Partitions",
    "compute",
    "current_client",
    "delayed_task",
    "has_free_memory",
    "map_each",
    "one_blas_thread",
    "repeatable_keys",
    "report_progress",
    "thread_count",
]
