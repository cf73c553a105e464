"""Turns NumPy, pandas, CuPy and Dask data into aligned blocks of rows, and results back again."""

from hive.ml.partitions.batches import Batch, BatchResult, check_same_rows
from hive.ml.partitions.block_dataset import BlockDataset, add
from hive.ml.partitions.blocks import Block
from hive.ml.partitions.outputs import OutputSpec, RowFunction
from hive.ml.partitions.partitioning import offsets_of
from hive.ml.partitions.sources import LazySource, Source, as_source
from hive.ml.partitions.targets import Target, class_target, numeric_target
from hive.ml.partitions.validation import RowOffset

__all__ = [
    "Batch",
    "BatchResult",
    "Block",
    "BlockDataset",
    "LazySource",
    "OutputSpec",
    "RowFunction",
    "RowOffset",
    "Source",
    "Target",
    "add",
    "as_source",
    "check_same_rows",
    "class_target",
    "numeric_target",
    "offsets_of",
]
