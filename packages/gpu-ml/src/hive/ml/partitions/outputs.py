"""Describes and computes results that have a value for each row, such as predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from hive.ml import devices
from hive.ml.arrays import Array


@dataclass(frozen=True)
class OutputSpec:
    """The type and shape of a result: one value per row, or one for each of `columns`."""

    dtype: DTypeLike
    columns: Sequence[Any] | None = None

    def empty(self, xp: Any = np) -> Array:
        """Return a result with no rows, which tells Dask the type and shape."""
        shape = (0,) if self.columns is None else (0, len(self.columns))
        return devices.to_device(np.empty(shape, self.dtype), xp)

    def to_pandas(self, values: NDArray[Any], index: Any) -> Any:
        """Wrap the values in a series or data frame with this index."""
        # Without an explicit type, pandas would infer different ones for text and for no rows.
        if self.columns is None:
            return pd.Series(values, index=index, dtype=_frame_dtype(values))
        # Parquet takes only text as names.
        return pd.DataFrame(values, index, list(map(str, self.columns)), dtype=_frame_dtype(values))


@dataclass(frozen=True)
class RowFunction:
    """A function from rows to results, with the arguments and output type that it needs."""

    apply: Callable[..., Array]
    """Takes a non-empty matrix followed by `args`, all on one device."""
    dtype: DTypeLike | None = None
    """The type of the result. The default is that of the matrix."""
    columns: Sequence[Any] | None = None
    args: tuple[Any, ...] = ()
    classes: NDArray[Any] | None = None
    """If this is set, `apply` returns indices into it."""

    def output(self, working_dtype: np.dtype[Any]) -> OutputSpec:
        """Return the result's type and shape, for input of `working_dtype`."""
        if self.classes is not None:
            return OutputSpec(self.classes.dtype, self.columns)
        return OutputSpec(working_dtype if self.dtype is None else self.dtype, self.columns)

    def __call__(self, X: Array, xp: Any) -> Array:
        """Compute with the array module `xp`, and return the same kind of array as X."""
        output, home = self.output(X.dtype), devices.namespace(X)
        if not len(X):
            return output.empty(home)
        values = self.apply(*devices.to_device((X, *self.args), xp))
        if self.classes is not None:
            values = self.classes[devices.to_host(values)]
        return devices.to_device(values.astype(output.dtype, copy=False), home)


def _frame_dtype(values: NDArray[Any]) -> Any:
    return object if values.dtype.kind in "OUS" else values.dtype
