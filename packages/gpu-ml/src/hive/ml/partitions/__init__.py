"""Turns NumPy, pandas, CuPy and Dask data into aligned blocks of rows, and results back again."""

from hive.ml.partitions.blocks import Block
from hive.ml.partitions.outputs import Output, RowFunction
from hive.ml.partitions.passes import Partitions, add
from hive.ml.partitions.sources import Source, source_of
from hive.ml.partitions.targets import Target, labels, numbers
from hive.ml.partitions.values import Place

__all__ = [
    "Block",
    "Output",
    "Partitions",
    "Place",
    "RowFunction",
    "Source",
    "Target",
    "add",
    "labels",
    "numbers",
    "source_of",
]
