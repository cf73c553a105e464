"""Names for the arrays that pass between the rooms."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Labels = NDArray[np.int32]
Indices = NDArray[np.int64]
Array: TypeAlias = Any
"""NumPy's or CuPy's."""
