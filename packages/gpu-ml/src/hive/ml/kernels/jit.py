"""Compiles loops with numba, and finds a writable folder for its cache on any machine."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from hive.core import cache_dir
from hive.ml.arrays import Floats

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def compiled(loop: F) -> F:
    """Compile a loop on first use to run without the GIL, and cache the machine code on disk."""
    jit = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    kernel = jit(loop)
    configured = numba.config.CACHE_DIR
    try:
        for folder in _cache_folders(configured):
            numba.config.CACHE_DIR = folder
            with suppress(RuntimeError):  # numba raises it if no folder is writable.
                kernel.enable_caching()
                break
    finally:
        numba.config.CACHE_DIR = configured
    return cast("F", kernel)


def compiled_step(step: F) -> F:
    """Mark a function that `compiled` loops can call.

    numba dates its cache by the loop's own file only. After changing a step in another file, touch
    the loop's file too.
    """
    return cast("F", register_jitable(**_OPTIONS)(step))


def read_only(array: Floats) -> Floats:
    """Return a read-only view, so that numba does not compile again for writable arrays."""
    view = array.view()
    view.flags.writeable = False
    return view


def _cache_folders(configured: str) -> Iterator[str]:
    """Yield the cache folders to try. After each, numba tries the install folder and the home."""
    yield configured
    yield str(cache_dir() / "numba")
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"hive-numba-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        # The cache is code, so nobody else may be able to write it.
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield str(folder)
