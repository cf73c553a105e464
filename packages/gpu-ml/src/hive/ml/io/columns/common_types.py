"""Reconciles each column's shape and type across all the files of a dataset."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from hive.core import InputError
from hive.ml.io.formats.table import NO_VALUES, ColumnGroup, ColumnShape, Table

_ARROW_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError)


ColumnShapes = Mapping[str, ColumnShape | InputError]
"""Each column's shape, or the error to raise if that column is chosen as numbers."""


def read_shapes(names: Sequence[str], table: Table) -> ColumnShapes:
    """Return the shape of each named column that the table has. This may read the file."""
    shapes: dict[str, ColumnShape | InputError] = {}
    for name in set(names).intersection(table.names):
        try:
            shapes[name] = table.shape(name)
        except InputError as error:
            shapes[name] = error
    return shapes


def common_shapes(tables: Sequence[Table], shapes: Sequence[ColumnShapes]) -> ColumnShapes:
    """Merge the tables' column shapes into one shape for each column."""
    common: dict[str, ColumnShape | InputError] = {}
    first: dict[str, Table] = {}
    for table, table_shapes in zip(tables, shapes, strict=True):
        for name, shape in table_shapes.items():
            known = common.get(name, NO_VALUES)
            if isinstance(known, InputError) or (shape == NO_VALUES and name in common):
                continue
            if isinstance(shape, InputError) or known == NO_VALUES:
                common[name], first[name] = shape, table
            elif shape.length != known.length:
                common[name] = InputError(
                    f"Column '{name}' has {shape.length or 1} numbers in each row of {table.file}, "
                    f"but {known.length or 1} in {first[name].file}."
                )
            else:
                common[name] = shape._replace(
                    fits_float32=shape.fits_float32 and known.fits_float32
                )
    return {name: ColumnShape() if shape == NO_VALUES else shape for name, shape in common.items()}


def make_group(
    names: Sequence[str], shapes: ColumnShapes, *, allow_float32: bool = False
) -> ColumnGroup:
    """Return the columns as one matrix, or raise the error of the first that holds no numbers."""
    chosen: dict[str, ColumnShape] = {}
    for name in names:
        if isinstance(shape := shapes[name], InputError):
            raise shape
        chosen[name] = shape
    single = allow_float32 and all(shape.fits_float32 for shape in chosen.values())
    return ColumnGroup(chosen, np.float32 if single else np.float64)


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


def cast_cells(cells: Any, kind: pa.DataType, table: Table, name: str) -> Any:
    """Return a file's cells in the column's common type."""
    try:
        return cells.cast(kind)
    except _ARROW_ERRORS as error:
        raise InputError(
            f"{table.file}: column '{name}' holds {cells.type}, which cannot be joined "
            f"exactly with its type in the other files ({error}).",
            remedy="Write it with the same type in every file.",
        ) from error
