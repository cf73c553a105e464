"""Type aliases for the arrays that the package passes around, and the per-block cache."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Labels = NDArray[np.int32]
Indices = NDArray[np.int64]
Array: TypeAlias = Any
"""A NumPy or CuPy array."""


class BlockCache(dict[str, Any]):
    """Values that a kernel caches about one block to speed up its next pass.

    The cache stays in its process: a pickled copy is empty.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, ()
