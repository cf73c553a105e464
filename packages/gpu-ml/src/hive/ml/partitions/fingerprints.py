"""Tells whether a block that Dask has computed again still has the same rows."""

from functools import cache
from typing import NamedTuple

import numpy as np

from hive.ml import devices
from hive.ml.arrays import Array, Floats
from hive.ml.errors import BadValueError

DIRECTIONS = 4
# A hash would not do, since another processor or another order of a sum rounds differently.
TOLERANCE = {4: 1e-3, 8: 1e-6}


class Fingerprint(NamedTuple):
    """Sums over a block's rows, after projecting them on a few fixed random directions."""

    rows: int
    sums: Floats
    ranked_sums: Floats
    """Each row is weighted by its position, so these depend on the order."""
    margins: Floats

    @classmethod
    def of(cls, X: Array) -> "Fingerprint":
        """Compute the fingerprint of a block's rows."""
        directions = devices.to_device(_directions(X.shape[1], X.dtype), devices.namespace(X))
        with np.errstate(all="ignore"):
            projected = devices.to_host(X @ directions).astype(np.float64)
            margins = TOLERANCE[X.dtype.itemsize] * np.linalg.norm(projected, axis=0)
            ranks = np.linspace(-1, 1, len(X))
            return cls(len(X), projected.sum(axis=0), ranks @ projected, margins)

    def matches(self, other: "Fingerprint", *, in_order: bool) -> bool:
        """Return whether the rows are equal up to rounding. `in_order` compares their order too."""
        with np.errstate(all="ignore"):
            differs = np.abs(self.sums - other.sums) > self.margins
            if in_order:
                differs |= np.abs(self.ranked_sums - other.ranked_sums) > self.margins
        return self.rows == other.rows and not differs.any()


def data_changed_error() -> BadValueError:
    """Return the error for data that was different when Dask computed it again."""
    return BadValueError(
        "The data gave other rows, or another order, when Dask computed it again. Its files have "
        "changed, or it was sampled or cut up after a merge, shuffle or groupby.",
        remedy="Save it with to_parquet(), and fit on the saved files.",
    )


@cache
def _directions(width: int, dtype: np.dtype[np.floating]) -> Floats:
    return np.random.RandomState(0).normal(size=(width, DIRECTIONS)).astype(dtype)
