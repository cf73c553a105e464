"""Turns NumPy, pandas, CuPy and Dask data into aligned blocks of rows, and results back again."""

from hive.ml.partitions.batches import Answer, Batch, check_same
from hive.ml.partitions.block_dataset import Partitions, add
from hive.ml.partitions.blocks import Block
from hive.ml.partitions.outputs import Output, RowFunction
from hive.ml.partitions.partitioning import places_of
from hive.ml.partitions.sources import LazySource, Source, source_of
from hive.ml.partitions.targets import Target, labels, numbers
from hive.ml.partitions.validation import Place

__all__ = [
    "Answer",
    "Batch",
    "Block",
    "LazySource",
    "Output",
    "Partitions",
    "Place",
    "RowFunction",
    "Source",
    "Target",
    "add",
    "check_same",
    "labels",
    "numbers",
    "places_of",
    "source_of",
]
