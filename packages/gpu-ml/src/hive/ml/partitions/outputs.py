"""A result for each row, such as a prediction."""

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
    """One value for each row, or one for each of `columns`."""

    dtype: DTypeLike
    columns: Sequence[Any] | None = None

    def empty(self, xp: Any = np) -> Array:
        shape = (0,) if self.columns is None else (0, len(self.columns))
        return devices.to_device(np.empty(shape, self.dtype), xp)

    def to_pandas(self, values: NDArray[Any], index: Any) -> Any:
        # Left alone, pandas would infer another type for text than for no rows.
        if self.columns is None:
            return pd.Series(values, index=index, dtype=_frame_dtype(values))
        # Parquet takes only text as names.
        return pd.DataFrame(values, index, list(map(str, self.columns)), dtype=_frame_dtype(values))


@dataclass(frozen=True)
class RowFunction:
    apply: Callable[..., Array]
    """Takes a matrix that has rows, then `given`, all on one device."""
    dtype: DTypeLike | None = None
    """By default that of the matrix."""
    columns: Sequence[Any] | None = None
    given: tuple[Any, ...] = ()
    classes: NDArray[Any] | None = None
    """If set, `apply` gives positions in this."""

    def output(self, working_dtype: np.dtype[Any]) -> OutputSpec:
        if self.classes is not None:
            return OutputSpec(self.classes.dtype, self.columns)
        return OutputSpec(working_dtype if self.dtype is None else self.dtype, self.columns)

    def __call__(self, X: Array, xp: Any) -> Array:
        """Works with the arrays of `xp`, and gives the kind that X is."""
        output, home = self.output(X.dtype), devices.namespace(X)
        if not len(X):
            return output.empty(home)
        values = self.apply(*devices.to_device((X, *self.given), xp))
        if self.classes is not None:
            values = self.classes[devices.to_host(values)]
        return devices.to_device(values.astype(output.dtype, copy=False), home)


def _frame_dtype(values: NDArray[Any]) -> Any:
    return object if values.dtype.kind in "OUS" else values.dtype
