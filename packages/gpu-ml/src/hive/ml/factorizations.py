"""QR and SVD for matrices that are far longer in one direction than in the other.

Both rest on LAPACK's recursive QR, which on such a shape is many times as fast as the usual one.
"""

import numpy as np
from scipy.linalg import lapack

from hive.ml.arrays import Floats

PANEL_WIDTH = 64


class QR:
    """The QR factorization of a float64 matrix. A matrix in column order is overwritten."""

    def __init__(self, matrix: Floats) -> None:
        steps = min(matrix.shape)
        reflectors, self._panels, _ = lapack.dgeqrt(
            min(steps, PANEL_WIDTH), matrix, overwrite_a=True
        )
        self._reflectors = reflectors[:, :steps]
        self.R: Floats = np.triu(reflectors[:steps])

    def q_times(self, small: Floats) -> Floats:
        """Return `Q @ small`, without forming Q."""
        product = np.zeros((len(self._reflectors), small.shape[1]), order="F")
        product[: len(small)] = small
        if product.size:
            product, _ = lapack.dgemqrt(self._reflectors, self._panels, product, overwrite_c=True)
        return product


class SVD:
    """The SVD `rows = left @ diag(values) @ right.T`.

    `right` is as large as `rows`, so it is not stored.
    """

    def __init__(self, rows: Floats) -> None:
        self._qr = QR(np.array(rows, order="C").T)
        self.left, self.values, rotation = np.linalg.svd(self._qr.R.T, full_matrices=False)
        self._rotation = rotation.T

    def right(self, count: int) -> Floats:
        """Return the first `count` right singular vectors, as columns."""
        return self._qr.q_times(self._rotation[:, :count])

    def right_times(self, small: Floats) -> Floats:
        """Return `right @ small`, without forming `right`."""
        return self._qr.q_times(self._rotation @ small)
