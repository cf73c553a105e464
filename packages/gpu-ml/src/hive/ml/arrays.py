"""Names for what passes between the rooms."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Labels = NDArray[np.int32]
Indices = NDArray[np.int64]
Array: TypeAlias = Any
"""NumPy's or CuPy's."""


class BlockCache(dict[str, Any]):
    """What a kernel keeps about one block, in this process alone, to speed up its next pass."""

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, ()
