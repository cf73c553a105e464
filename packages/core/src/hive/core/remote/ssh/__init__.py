"""hive's only SSH client, and the only part of core that imports asyncssh."""

import ctypes.util
import warnings


def _import_asyncssh() -> None:
    """Import asyncssh without its DSA warning and its search for optional libraries.

    The search runs ldconfig, gcc and ld to find sntrup and UMAC. hive uses neither, and the search
    takes a third of the import's time.
    """
    find_library = ctypes.util.find_library
    ctypes.util.find_library = lambda name: None
    try:
        with warnings.catch_warnings(action="ignore"):
            import asyncssh  # noqa: F401
    finally:
        ctypes.util.find_library = find_library


_import_asyncssh()
