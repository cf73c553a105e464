"""Reads columns of numbers from a Parquet file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hive.core import InputError
from hive.ml.arrays import Floats
from hive.ml.io.columns import Choice, drop_hint


def read_parquet(path: Path, choice: Choice) -> pd.DataFrame:
    try:
        with path.open("rb") as file:
            reader = pq.ParquetFile(file)
            schema = reader.schema_arrow
            names = choice.among(schema.names, path, index=_index_columns(schema))
            for name in names:
                _check_type(path, name, schema.field(name).type)
            table = reader.read(columns=names)
    except pa.ArrowException as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"Cannot read {path} as Parquet: {reason}.") from error
    return pd.DataFrame({name: _numbers(path, name, table[name]) for name in names}, copy=False)


def _index_columns(schema: Any) -> list[str]:
    """pandas stores a frame's index as columns, and row labels are not features."""
    described = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in described if isinstance(name, str)]


def _check_type(path: Path, name: str, kind: Any) -> None:
    numeric = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    if not any(is_kind(kind) for is_kind in numeric):
        what = "text" if "string" in str(kind) and not pa.types.is_nested(kind) else kind
        raise InputError(
            f"{path}: column '{name}' holds {what}, not numbers.",
            remedy=f"Encode it as numbers, or {drop_hint(name)}",
        )


def _numbers(path: Path, name: str, column: Any) -> Floats:
    single = pa.types.is_floating(column.type) and column.type.bit_width <= 32
    values: Floats = column.cast(pa.float32() if single else pa.float64(), safe=False).to_numpy()
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        what = "a missing value (NaN)" if np.isnan(values[bad[0]]) else "an infinite value"
        raise InputError(
            f"{path}, row {bad[0] + 1}: column '{name}' has {what}.",
            remedy=f"Fill it in, remove the row, or {drop_hint(name)}",
        )
    return values
