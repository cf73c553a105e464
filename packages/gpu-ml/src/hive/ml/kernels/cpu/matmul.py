"""Matrix products of tiles that are already in the cache.

BLAS would first copy both factors into its own layout, and leave memory idle while it works. These
functions prefetch the `upcoming` rows meanwhile. They work in blocks of `BLOCK_ROWS` by two
vectors, which fill the AVX2 registers, so every array must have room for whole blocks.
"""

import numpy as np

from hive.ml.arrays import Floats
from hive.ml.kernels.cpu.simd import (
    VECTOR_BYTES,
    Vector,
    load,
    multiply_add,
    prefetch,
    store,
    transpose,
    zeros,
)
from hive.ml.kernels.jit import compiled_step

BLOCK_ROWS = 6

_Pair = tuple[Vector, Vector]


def pack_panels(rows: Floats) -> Floats:
    """Lay out rows for `multiply`: in transposed blocks, with the last one padded with zeros."""
    whole = np.zeros((len(rows) + -len(rows) % BLOCK_ROWS, rows.shape[1]), rows.dtype)
    whole[: len(rows)] = rows
    return whole.reshape(-1, BLOCK_ROWS, rows.shape[1]).transpose(0, 2, 1).copy()


@compiled_step
def multiply(left: Floats, tile: Floats, strip: Floats, out: Floats, upcoming: Floats) -> None:
    """Set `out = rows @ tile.T`, where `left` is `pack_panels(rows)`.

    `strip` is scratch space, two vectors wide.
    """
    lanes, width = VECTOR_BYTES // tile.itemsize, left.shape[1]
    starts = range(0, len(tile), 2 * lanes)
    ahead, pace = _prefetch_plan(upcoming, len(starts) * len(left) * width)
    for start in starts:
        strip_rows = tile[start:]
        for column in range(0, width, lanes):
            transpose(strip_rows, strip, 0, column)
            transpose(strip_rows, strip, lanes, column)
        for panel in range(len(left)):
            block = _multiply_block(left[panel], 0, strip, 0, ahead, pace)
            ahead += pace * width
            for n in range(BLOCK_ROWS):
                store(out, panel * BLOCK_ROWS + n, start, block[n][0])
                store(out, panel * BLOCK_ROWS + n, start + lanes, block[n][1])


@compiled_step
def add_gram(tile: Floats, width: int, out: Floats, upcoming: Floats) -> None:
    """Add `tile.T @ tile` for `width` columns to the lower triangle of `out`.

    Some entries just above the diagonal are written too.
    """
    lanes = VECTOR_BYTES // tile.itemsize
    blocks = (width // BLOCK_ROWS + 1) * (width // (4 * lanes) + 1)
    ahead, pace = _prefetch_plan(upcoming, blocks * len(tile))
    for j in range(0, width, 2 * lanes):
        for i in range(j, width, BLOCK_ROWS):
            block = _multiply_block(tile, i, tile, j, ahead, pace)
            ahead += pace * len(tile)
            for n in range(BLOCK_ROWS):
                for column, more in ((j, block[n][0]), (j + lanes, block[n][1])):
                    store(out, i + n, column, multiply_add(load(out, i + n, column), 1, more))


@compiled_step
def _prefetch_plan(upcoming: Floats, steps: int) -> tuple[int, int]:
    """Return the address of the upcoming rows, and how many bytes to prefetch at each step."""
    return int(np.intp(upcoming.ctypes.data)), len(upcoming) * upcoming.strides[0] // steps + 1


@compiled_step
def _multiply_block(
    left: Floats, i: int, right: Floats, j: int, ahead: int, pace: int
) -> tuple[_Pair, ...]:
    """Return the block of `left.T @ right` that starts at row i and column j."""
    lanes = VECTOR_BYTES // right.itemsize
    a = b = c = d = e = f = zeros(right), zeros(right)
    for k in range(len(left)):
        prefetch(ahead + k * pace)
        pair, factors = (load(right, k, j), load(right, k, j + lanes)), left[k, i:]
        a, b = _multiply_add_pair(a, factors[0], pair), _multiply_add_pair(b, factors[1], pair)
        c, d = _multiply_add_pair(c, factors[2], pair), _multiply_add_pair(d, factors[3], pair)
        e, f = _multiply_add_pair(e, factors[4], pair), _multiply_add_pair(f, factors[5], pair)
    return a, b, c, d, e, f


@compiled_step
def _multiply_add_pair(sums: _Pair, factor: float, pair: _Pair) -> _Pair:
    return multiply_add(sums[0], factor, pair[0]), multiply_add(sums[1], factor, pair[1])
