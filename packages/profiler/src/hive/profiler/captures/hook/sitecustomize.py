"""Starts hive's hook in each Python process of a run, then loads the job's own sitecustomize.

Any Python that the job starts will load this, so it must parse in all of them, even 2.7.
"""
# ruff: noqa: PTH100, PTH120

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
try:
    if sys.version_info >= (3, 8):  # noqa: UP036
        __import__("_hive_hook").install(os.path.dirname(_here))
except Exception:  # noqa: BLE001 - a job must run even where it cannot be profiled
    pass

# Python now finds the sitecustomize that this one hid. If there is none, it ignores the error.
sys.path[:] = [_folder for _folder in sys.path if _folder != _here]
_alive = sys.modules.pop(__name__)
__import__(__name__)
