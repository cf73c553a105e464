"""The only SSH client in hive, and the only room of core that imports asyncssh."""

import ctypes.util
import warnings


def _import_asyncssh() -> None:
    """As it is imported, it warns of DSA keys, and runs ldconfig, gcc and ld in search of libraries
    for sntrup and UMAC. hive uses none of them, and that search is a third of the import's time."""
    find_library = ctypes.util.find_library
    ctypes.util.find_library = lambda name: None
    try:
        with warnings.catch_warnings(action="ignore"):
            import asyncssh  # noqa: F401
    finally:
        ctypes.util.find_library = find_library


_import_asyncssh()
