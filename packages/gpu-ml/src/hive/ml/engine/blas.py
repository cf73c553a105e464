"""Limits BLAS to one thread, because tasks already use every core and would compete with it."""

import threading
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 - loads the BLAS that numba calls, so that it is limited too
from threadpoolctl import ThreadpoolController


class _OneBlasThread:
    """A re-entrant, thread-safe context manager that limits BLAS to one thread.

    Some BLAS libraries keep the limit per thread, so every task sets it. The last task to leave
    restores the setting that the first one found.

    Other libraries keep it per process. threadpoolctl then obeys only the first thread that set a
    limit, until that thread leaves a `with` block. The empty `with` blocks here provide that exit.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0

    def __enter__(self) -> None:
        with self._lock:
            limit = _thread_pools().limit(limits=1)
            with _thread_pools().limit(limits=1):
                pass
            if not self._tasks:
                self._first = limit
            self._tasks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._tasks -= 1
            if not self._tasks:
                with self._first:
                    pass


@cache
def _thread_pools() -> Any:
    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _OneBlasThread()
