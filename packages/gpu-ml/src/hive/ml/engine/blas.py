"""Tasks already fill the cores, so BLAS's own threads would only fight with them."""

import threading
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 - loads the BLAS that numba calls, so that it is limited too
from threadpoolctl import ThreadpoolController


class _OneBlasThread:
    """Some BLAS limits hold for a thread, so each task sets one. The last restores the first's.

    Others hold for the process. threadpoolctl then heeds only the first thread that has set one,
    until that thread leaves a `with` block. That is what the empty blocks here are for.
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
