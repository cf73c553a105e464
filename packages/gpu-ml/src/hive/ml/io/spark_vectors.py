"""Reads the dense and sparse vectors of Spark ML, which Parquet stores as a struct."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FIELDS = ["type", "size", "indices", "values"]
_SPARSE = 0


def is_vector(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind)) and [field.name for field in kind] == _FIELDS


def as_lists(vectors: Any) -> Any:
    """Return each vector as the list of all its numbers. A null one becomes an empty list."""
    kinds, sizes, indices, values = vectors.flatten()
    is_sparse = pc.equal(kinds, _SPARSE).fill_null(False).to_numpy(False)
    given = pc.list_value_length(values).fill_null(0).to_numpy()
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), given)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    rows = np.repeat(np.arange(len(vectors)), given)
    columns = np.arange(len(rows)) - (np.cumsum(given) - given)[rows]
    columns[is_sparse[rows]] = indices.filter(is_sparse).flatten().to_numpy(False)
    numbers = np.zeros(starts[-1])
    numbers[starts[rows] + columns] = values.flatten().to_numpy(False)
    return pa.LargeListArray.from_arrays(starts, numbers)
