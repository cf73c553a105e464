"""Has the main thread call a function between two of its bytecodes, as it would a signal handler.

PyTorch's profiler belongs to the thread that starts it. It has a mode for all threads, but stopping
that while another thread computes can crash the process.
"""

from __future__ import annotations

import ctypes
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_Schedule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)
_schedule = _Schedule(("Py_AddPendingCall", ctypes.pythonapi))
# A callback made by ctypes would swallow a KeyboardInterrupt. This C function passes it on.
_ask_truth = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)


class Errand:
    """It must be kept for good, since Python's queue does not keep it alive."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.function = function
        self.queued = False
        self.enqueue = partial(_schedule, _ask_truth, self)
        self.Token = type("Token", (), {"__del__": staticmethod(self.enqueue)})
        """The errand is sent when an instance of this is dropped."""

    def send(self) -> None:
        if not self.queued:
            self.queued = True
            if self.enqueue():  # The queue is full.
                self.queued = False

    def __bool__(self) -> bool:
        self.queued = False
        self.function()
        return False
