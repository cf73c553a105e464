"""Answers the requests of `hive profile` from inside a job. injection.py describes the files.

This runs on Python 3.8 or later. Until the job imports a framework, it uses only what is built in.
It holds no open file, handles no signal, and binds its functions before the job can patch them.
"""
# ruff: noqa: PTH100, PTH120, PTH208

from __future__ import annotations

import atexit
import os
import sys
from os import listdir

from .imports import AfterImport, publish_fact, publish_port
from .watcher import Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_signal = __import__("_signal")  # `signal` would import `enum` into every process.


def install(folder: str) -> None:
    """Start the hook in this process, if `folder` belongs to its run and the hook is on."""
    # A run started inside another inherits the outer one's hook, which must stay out of it.
    if os.path.dirname(folder) != os.path.abspath(os.environ["HIVE_RUN_DIR"]):
        return
    if os.environ.get("HIVE_PROFILE__HOOK", "").lower() in ("0", "false", "f", "no", "n", "off"):
        return
    # This raises in a subinterpreter, which could not end with a thread of ours in it.
    _signal.set_wakeup_fd(_signal.set_wakeup_fd(-1))
    watcher = Watcher(folder + "/captures")
    watcher.start()
    atexit.register(watcher.stop)
    os.register_at_fork(after_in_child=watcher.start)
    if sys.version_info >= (3, 12):
        os.register_at_fork(before=_silence_fork_warning)

    def follow_torch(torch: Any) -> None:
        from .torch_tracker import TorchTracker

        watcher.pytorch = TorchTracker(torch, watcher.main)
        publish_fact(folder + "/pytorch", torch.__version__)

    def follow_jax(profiler: Any) -> None:
        publish_port(profiler, folder + "/servers")

    sys.meta_path.insert(0, AfterImport({"torch": follow_torch, "jax._src.profiler": follow_jax}))


def _silence_fork_warning() -> None:
    """Hide Python's warning about forking with threads if ours is the only other thread."""
    try:
        alone = len(listdir("/proc/self/task")) <= 2
        filters = __import__("warnings").filters
    except (OSError, ImportError):
        return
    rule = ("ignore", _ForkWarning, DeprecationWarning, None, 0)
    filters[:] = [rule] * alone + [other for other in filters if other != rule]


class _ForkWarning:
    @staticmethod
    def match(text: str) -> bool:
        return "is multi-threaded, use of fork" in text
