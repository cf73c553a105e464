"""Finds the GPU and moves arrays to and from it. Every such copy goes through this module."""

import ctypes
import dataclasses
import logging
import socket
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np

from hive.ml.arrays import Array
from hive.ml.errors import NoGpuError

log = logging.getLogger("hive")

T = TypeVar("T")

DEVICES = ("auto", "cpu", "cuda")
INSTALL_HINT = "Install hivectl-gpu-ml[cuda12] or [cuda13], whichever version nvidia-smi shows."


def namespace_for(device: str) -> Any:
    """Return the array module for a `device` parameter: NumPy or CuPy.

    Call this in the process that does the work. Whether the client has a GPU says nothing about a
    worker.
    """
    if device == "cpu" or (device == "auto" and not _auto_uses_gpu()):
        return np
    if problem := gpu_error():
        raise NoGpuError(problem.message, remedy=problem.remedy)
    return cupy()


def namespace(array: Array) -> Any:
    """Return the module that the array belongs to: NumPy or CuPy."""
    return cupy() if on_gpu(array) else np


def on_gpu(array: object) -> bool:
    """Return whether this is a CuPy array.

    This avoids the slow import of CuPy: no such array can exist until other code has imported it.
    """
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def to_host(value: T) -> T:
    """Copy an array, or nested tuples, lists and dataclasses of arrays, into NumPy arrays."""
    if "cupy" not in sys.modules:
        return value
    return map_leaves(lambda leaf: leaf.get()[()] if on_gpu(leaf) else leaf, value)


def to_device(value: T, xp: Any) -> T:
    """Convert an array, or a nested structure of arrays, to the array module `xp`.

    Arrays of text stay on the host, because a GPU cannot hold them.
    """
    if xp is np:
        return to_host(value)
    return map_leaves(lambda leaf: xp.asarray(leaf) if _is_numeric(leaf) else leaf, value)


def map_leaves(function: Callable[..., Any], value: T, *others: T) -> T:
    """Rebuild nested tuples, lists and dataclasses from `function` of their matching leaves."""
    if isinstance(value, tuple | list):
        items = [map_leaves(function, *parts) for parts in zip(value, *others, strict=True)]
        return cast("T", getattr(value, "_make", type(value))(items))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {
            field.name: map_leaves(function, *(getattr(v, field.name) for v in (value, *others)))
            for field in dataclasses.fields(value)
        }
        return cast("T", dataclasses.replace(value, **fields))
    return cast("T", function(value, *others))


def gpu_memory() -> tuple[int, int]:
    """Return the GPU's free and total bytes.

    Memory that CuPy's pool keeps for reuse counts as free, up to the pool's limit.
    """
    pool = cupy().get_default_memory_pool()
    free, total = cupy().cuda.runtime.memGetInfo()
    free += pool.free_bytes()
    if limit := pool.get_limit():
        return min(free, limit - pool.used_bytes()), min(total, limit)
    return free, total


def cupy() -> Any:
    """Import CuPy on first use, and return the module."""
    import cupy

    return cupy


@cache
def has_driver() -> bool:
    """Return whether the NVIDIA driver's library can be loaded."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def gpu_error() -> NoGpuError | None:
    """Return the reason why CuPy cannot use a GPU in this process, or None if it can."""
    host, instead = socket.gethostname(), "Or use device='cpu'."
    if not has_driver():
        return NoGpuError(
            f"There is no GPU to use on {host}: it has no NVIDIA driver.",
            remedy="Run on a machine that has one, or use device='cpu'.",
        )
    try:
        # This needs the device, NVRTC, the headers and cuBLAS, any of which may be missing.
        square = cupy().ones((2, 2), np.float32)
        to_host(square @ square + square)
    except ImportError as error:
        message = f"CuPy cannot be loaded on {host}: {_first_line(error)}."
        return NoGpuError(message, remedy=f"{INSTALL_HINT} {instead}")
    except Exception as error:  # noqa: BLE001 - CuPy's errors have no common base
        message = f"CuPy finds no GPU to use on {host}: {_first_line(error)}."
        return NoGpuError(message, remedy=f"Check nvidia-smi and CUDA_VISIBLE_DEVICES. {instead}")
    return None


@cache
def _auto_uses_gpu() -> bool:
    problem = gpu_error()
    if problem and has_driver():
        log.warning("Using the CPU. %s", problem.one_line)
    return problem is None


def _is_numeric(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"


def _first_line(error: Exception) -> str:
    lines = [line.strip(" .") for line in str(error).splitlines() if line.strip(" =.")]
    return lines[0] if lines else type(error).__name__
