"""Maps functions over pieces of data and reduces the results, on a Dask client or on threads."""

from hive.ml.engine.blas import one_blas_thread
from hive.ml.engine.map_reduce import Job, Pieces, Recipe
from hive.ml.engine.progress import watching
from hive.ml.engine.scheduler import (
    compute,
    current_client,
    has_room,
    later,
    map_each,
    repeatable_keys,
    threads,
)

__all__ = [
    "Job",
    "Pieces",
    "Recipe",
    "compute",
    "current_client",
    "has_room",
    "later",
    "map_each",
    "one_blas_thread",
    "repeatable_keys",
    "threads",
    "watching",
]
