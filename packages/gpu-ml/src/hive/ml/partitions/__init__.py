"""Turns NumPy, pandas and Dask data into aligned blocks of rows, and results back again."""

from hive.ml.partitions.blocks import Block, Partitions, partition
from hive.ml.partitions.sources import RowFunction, Source, source_of

__all__ = ["Block", "Partitions", "RowFunction", "Source", "partition", "source_of"]
