"""Defines the jobs and peers of the ml benchmark, and loads the real data that some jobs share."""

import gzip
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

Array = NDArray[Any]
Contender = Callable[..., Any]
"""A function that imports its library, takes a job's arrays by name and returns the result."""


@dataclass(frozen=True)
class Peer:
    """An implementation of a job that is timed beside hive's."""

    name: str
    run: Contender
    target: float | None = None
    """How many times as fast hive must be."""
    once: bool = False
    """Whether it is too slow for more than one round."""


@dataclass(frozen=True)
class Job:
    """A computation to time, with its data, its contenders and the check that they agree."""

    name: str
    title: str
    data: Callable[[], dict[str, Array]]
    hive: Contender
    peers: Sequence[Peer]
    difference: Callable[[Array, Array], float]
    tolerance: float
    flops: float
    traffic: float
    """The bytes that must be read. With `flops`, this gives the machine's limit."""
    scaling: bool = False
    """Whether to time a tenth of the rows as well."""
    judge: Callable[..., Array] | None = None
    """An untimed function that turns a result and the job's arrays into the value to compare."""


def relative_difference(actual: Array, expected: Array) -> float:
    """Return the largest difference as a fraction of the largest expected magnitude."""
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def fashion_mnist() -> dict[str, Array]:
    """Return the training images as `X`, their labels as `y` and the test images as `queries`."""
    if not FASHION_MNIST.exists():
        sys.exit(f"{FASHION_MNIST} is missing. Install Debian's dataset-fashion-mnist.")
    return {
        "X": _images("train-images-idx3-ubyte.gz"),
        "y": _bytes("train-labels-idx1-ubyte.gz", header=8).astype(np.int64),
        "queries": _images("t10k-images-idx3-ubyte.gz"),
    }


def in_chunks(array: Array, count: int = 8) -> Any:
    """Return a Dask array for dask-ml, without the copy and hash that Dask would make."""
    import dask.array

    rows = -(-len(array) // count)
    return dask.array.from_array(array, (rows, *array.shape[1:]), name=False)  # type: ignore[no-untyped-call]


def _images(name: str) -> Array:
    return _bytes(name, header=16).reshape(-1, 784) / np.float32(255)


def _bytes(name: str, *, header: int) -> Array:
    return np.frombuffer(
        gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=header
    )
