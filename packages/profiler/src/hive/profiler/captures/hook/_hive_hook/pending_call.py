"""Makes the main thread call a function between two bytecodes, as it would a signal handler.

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
_is_true = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)


class PendingCall:
    """A function for the main thread to call. Keep it alive, since Python's queue does not."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.function = function
        self.queued = False
        self.enqueue = partial(_schedule, _is_true, self)
        self.Token = type("Token", (), {"__del__": staticmethod(self.enqueue)})
        """Dropping an instance of this class queues the call."""

    def send(self) -> None:
        """Queue the call, unless it is already queued."""
        if not self.queued:
            self.queued = True
            if self.enqueue():  # The queue is full.
                self.queued = False

    def __bool__(self) -> bool:
        """Run the function. Python's pending-call queue calls this through `PyObject_IsTrue`."""
        self.queued = False
        self.function()
        return False
