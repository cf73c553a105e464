"""Chooses how many rows a kernel works on at a time."""

from hive.ml.arrays import Array
from hive.ml.devices import gpu_memory, on_gpu

CPU_TILE_VALUES = 2**18
GPU_TILE_VALUES = 2**27
# Room for a few float64 temporaries, in each of a few threads.
GPU_BYTES_PER_VALUE = 128


def tile_values(X: Array) -> int:
    """Return how many values fit the CPU's cache, or a small share of the GPU's free memory."""
    if not on_gpu(X):
        return CPU_TILE_VALUES
    values = min(gpu_memory()[0] // GPU_BYTES_PER_VALUE, GPU_TILE_VALUES)
    # Rounding may depend on the tiles, so they should not change with every free byte.
    return 1 << max(values.bit_length() - 1, 0)


def row_tiles(X: Array, values_per_row: int) -> list[slice]:
    """Split the rows into tiles, for work that needs `values_per_row` values for each row."""
    height = max(tile_values(X) // values_per_row, 16)
    return [slice(start, start + height) for start in range(0, len(X), height)]
