"""Gives a column one type in all files, without changing any of its values."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from hive.core import InputError
from hive.ml.io.formats.table import Table

_ARROW_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError)


def common_type(name: str, tables: Iterable[Table]) -> pa.DataType:
    """Return the type that holds the column of every table: a wider number, or else text."""
    types = sorted({table.cell_type(name) for table in tables}, key=str)
    with suppress(*_ARROW_ERRORS):
        schemas = [pa.schema({name: kind}) for kind in types]
        common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        # Arrow would join uint64 with a signed type as that type, which cannot hold a hash.
        if pa.uint64() not in types or len(types) == 1 or pa.types.is_unsigned_integer(common):
            return common
    return pa.string()


def as_type(cells: Any, kind: pa.DataType, table: Table, name: str) -> Any:
    """Return a file's cells in the column's common type."""
    try:
        return cells.cast(kind)
    except _ARROW_ERRORS as error:
        raise InputError(
            f"{table.file}: column '{name}' holds {cells.type}, which cannot be joined "
            f"exactly with its type in the other files ({error}).",
            remedy="Write it with the same type in every file.",
        ) from error
