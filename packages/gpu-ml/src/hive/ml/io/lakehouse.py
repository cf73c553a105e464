"""Refuses lakehouse tables, in which a log and not the list of files defines the rows.

Such a folder also holds overwritten, deleted and uncommitted rows, in ordinary Parquet files.
"""

from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from hive.core import InputError


class _Format(NamedTuple):
    name: str
    log: str
    """The subfolder that has the log."""
    entry: str
    """A pattern for the name of something in that subfolder."""
    reader: str


_FORMATS = (
    _Format("a Delta Lake table", "_delta_log", ".+", "deltalake or Spark"),
    _Format("an Apache Hudi table", ".hoodie", ".+", "hudi or Spark"),
    _Format(
        "an Apache Iceberg table",
        "metadata",
        r"(v\d+|\d{5,}-[0-9a-f-]+)(\.gz)?\.metadata\.json(\.gz)?",
        "pyiceberg or Spark",
    ),
    _Format("an Apache Paimon table", "snapshot", r"snapshot-\d+", "pypaimon or Spark"),
    _Format("the output of a Spark stream", "_spark_metadata", r"\d+(\.compact)?", "Spark"),
)


def check_not_lakehouse(
    folders: Iterable[PurePosixPath], has_entry: Callable[[PurePosixPath, str], bool], scheme: str
) -> None:
    """Raise an error if one of the folders is such a table, or lies inside one.

    `has_entry` tells whether a folder exists and has something whose name matches a pattern.
    """
    for folder in sorted({above for start in folders for above in (start, *start.parents)}):
        for lakehouse in _FORMATS:
            if has_entry(folder / lakehouse.log, lakehouse.entry):
                raise InputError(
                    f"{scheme}{folder} is {lakehouse.name}, whose files may hold rows that were "
                    "overwritten, deleted or never committed.",
                    remedy=f"Read it with {lakehouse.reader}, and write its rows to another folder "
                    "as plain Parquet.",
                )
