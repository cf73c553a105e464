"""Compiles loops with numba, and finds a place for the result on any machine."""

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
    """Compile on first use, to run without the GIL, and keep the machine code for next time."""
    jit = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    kernel = jit(loop)
    configured = numba.config.CACHE_DIR
    try:
        for folder in _cache_folders(configured):
            numba.config.CACHE_DIR = folder
            with suppress(RuntimeError):  # numba's word for "nowhere to write"
                kernel.enable_caching()
                break
    finally:
        numba.config.CACHE_DIR = configured
    return cast("F", kernel)


def compiled_step(step: F) -> F:
    """A part of a `compiled` loop. Only the loop's own file dates the cache, so a change to a step
    in another file needs that file touched too."""
    return cast("F", register_jitable(**_OPTIONS)(step))


def read_only(array: Floats) -> Floats:
    """numba would compile once for writable arrays and again for the others."""
    view = array.view()
    view.flags.writeable = False
    return view


def _cache_folders(configured: str) -> Iterator[str]:
    """After the folder that it is given, numba itself tries the install folder and the home."""
    yield configured
    yield str(cache_dir() / "numba")
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"hive-numba-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        # The cache is code, so nobody else may be able to write it.
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield str(folder)
